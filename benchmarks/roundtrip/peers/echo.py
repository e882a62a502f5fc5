"""The floor: takes a whole message over raw TCP, then sends it back."""

import socket
import sys


def main(port: int) -> None:
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            with listener.accept()[0] as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                message = bytearray(int.from_bytes(connection.recv(8, socket.MSG_WAITALL), "little"))
                while message and connection.recv_into(message, 0, socket.MSG_WAITALL):
                    connection.sendall(message)


if __name__ == "__main__":
    main(int(sys.argv[1]))
