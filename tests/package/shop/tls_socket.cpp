// It uses the part of rabbitmq-c that needs OpenSSL.
#include <knell/detail/rabbitmq/library.hpp>

int main() { return amqp_ssl_socket_new(amqp_new_connection()) == nullptr ? 1 : 0; }
