// Every public header. Two files include this, so a definition that is not inline fails to link.
#pragma once

#include <knell/asio.hpp>
#include <knell/knell.hpp>
#include <knell/rabbitmq.hpp>
#include <knell/store/mysql.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/redis.hpp>
#include <knell/store/sqlite.hpp>
#include <knell/testing.hpp>

int malformed_urls_refused();
