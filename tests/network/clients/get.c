/* Prints a host's answer to an HTTP request. Linked with musl, whose resolver has no setting for TCP. */
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *found;
    if (argc != 2 || getaddrinfo(argv[1], "80", &wanted, &found) != 0)
        return 1;
    int connection = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(connection, found->ai_addr, found->ai_addrlen) != 0)
        return 2;
    dprintf(connection, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", argv[1]);
    for (char byte; read(connection, &byte, 1) == 1;)
        putchar(byte);
    return 0;
}
