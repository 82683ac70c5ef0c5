/* Preloaded into Orthanc, which has no setting for the address that it listens on. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netinet/in.h>

int bind(int descriptor, __CONST_SOCKADDR_ARG any, socklen_t length) {
    int (*original)(int, const void *, socklen_t) = dlsym(RTLD_NEXT, "bind");
    const struct sockaddr *address = any.__sockaddr__;
    if (address->sa_family == AF_INET) {
        struct sockaddr_in local = *any.__sockaddr_in__;
        local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return original(descriptor, &local, sizeof local);
    }
    if (address->sa_family == AF_INET6) {
        struct sockaddr_in6 local = *any.__sockaddr_in6__;
        local.sin6_addr = in6addr_loopback;
        return original(descriptor, &local, sizeof local);
    }
    return original(descriptor, address, length);
}
