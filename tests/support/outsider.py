"""A shop's own AMQP client, which shares no code with knell.

    outsider.py URL read QUEUE COUNT     prints that many messages, one a line, as they come
    outsider.py URL send QUEUE BODY...   publishes them, and waits for their confirms
    outsider.py URL bind QUEUE EXCHANGE HEADER VALUE
"""

import itertools
import sys
import urllib.parse

import pika


def shown(value):
    return urllib.parse.quote(value, safe='{}":,/')


def read(channel, queue, count):
    for method, given, body in itertools.islice(channel.consume(queue), int(count)):
        headers = " ".join(f"{name}={shown(value)}" for name, value in sorted(given.headers.items()))
        print(
            f"{method.exchange} {method.routing_key} mode={given.delivery_mode} type={given.content_type}",
            f"{headers} body={shown(body)} id={given.message_id}",
            flush=True,
        )
        channel.basic_ack(method.delivery_tag)


def send(channel, queue, *bodies):
    channel.queue_declare(queue, durable=True)
    channel.confirm_delivery()
    for body in bodies:
        channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2), mandatory=True)


def bind(channel, queue, exchange, header, value):
    channel.queue_bind(queue, exchange, "", {header: value})


url, task, *arguments = sys.argv[1:]
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    {"read": read, "send": send, "bind": bind}[task](connection.channel(), *arguments)
