// hiredis, or an error that names its package.
#pragma once

#if !__has_include(<hiredis/hiredis.h>)
#error "knell/store/redis.hpp needs hiredis on the include path (Debian, Ubuntu: libhiredis-dev)"
#endif

#include <hiredis/hiredis.h>
