// All of the Asio that knell was built for, under the name `asio`.
#pragma once

#include <utility>

#ifdef KNELL_BOOST_ASIO
#include <boost/asio.hpp>

#define KNELL_ASIO_VERSION BOOST_ASIO_VERSION

namespace asio {
using namespace boost::asio;
using boost::system::error_code;
}  // namespace asio
#else
#include <asio.hpp>

#define KNELL_ASIO_VERSION ASIO_VERSION
#endif
