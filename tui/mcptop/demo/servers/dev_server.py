"""Plays a development server, which listens on a free loopback port until its lifetime is over."""

import argparse
import socket
import time


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lifetime", type=int, required=True)
    with socket.create_server(("127.0.0.1", 0)):
        time.sleep(parser.parse_args(argv).lifetime)
