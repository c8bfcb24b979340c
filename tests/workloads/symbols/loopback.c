/* A library to preload into a server that cannot be told where to listen. Whatever address the
 * server asks for, it gets the loopback address. */
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t length)
{
    if (address->sa_family == AF_INET) {
        struct sockaddr_in own = *(const struct sockaddr_in *)address;
        own.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return syscall(SYS_bind, socket, &own, sizeof own);
    }
    if (address->sa_family == AF_INET6) {
        struct sockaddr_in6 own = *(const struct sockaddr_in6 *)address;
        inet_pton(AF_INET6, "::ffff:127.0.0.1", &own.sin6_addr);
        return syscall(SYS_bind, socket, &own, sizeof own);
    }
    return syscall(SYS_bind, socket, address, length);
}
