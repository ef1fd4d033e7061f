// MariaDB Connector/C or libmysqlclient, or an error that names the package.
#pragma once

#if __has_include(<mysql.h>)
#include <mysql.h>
#elif __has_include(<mariadb/mysql.h>)
#include <mariadb/mysql.h>
#elif __has_include(<mysql/mysql.h>)
#include <mysql/mysql.h>
#else
#error "knell/store/mysql.hpp needs MariaDB Connector/C or libmysqlclient (Debian, Ubuntu: libmariadb-dev)"
#endif
