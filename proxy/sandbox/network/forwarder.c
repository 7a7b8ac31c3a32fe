#include "proxy/sandbox/network/forwarder.h"

#include "proxy/sandbox/network/firewall.h"
#include "proxy/sandbox/network/network.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define COPY_SIZE (64 * KIB)
#define STACK_SIZE (256 * KIB)

enum {
    FORWARDED_CONNECTIONS_MAX = 1024,
    WAITING_HAIRPINS = 2,
    RETRY_MICROSECONDS = 10000,
    REDIAL_MILLISECONDS = 100,
};

struct connection {
    int from, to;
    const struct forward *forward; /* NULL for a hairpin */
};

static sem_t free_places;

union socket_address {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

static union socket_address to_socket(const struct endpoint *endpoint)
{
    union socket_address out = { .six = { AF_INET6, htons(endpoint->port) } };
    if (endpoint->address.family == 4) {
        out.four = (struct sockaddr_in){ AF_INET, htons(endpoint->port) };
        memcpy(&out.four.sin_addr, endpoint->address.bytes, sizeof out.four.sin_addr);
    } else {
        memcpy(&out.six.sin6_addr, endpoint->address.bytes, sizeof out.six.sin6_addr);
    }
    return out;
}

static int listen_at(const struct endpoint *endpoint)
{
    union socket_address address = to_socket(endpoint);
    int listener = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    network_make_transparent(listener);
    if (bind(listener, &address.any, sizeof address) != 0 || listen(listener, SOMAXCONN) != 0) {
        close(listener);
        return -1;
    }
    char text[INET6_ADDRSTRLEN];
    inet_ntop(address.any.sa_family, endpoint->address.bytes, text, sizeof text);
    if (strncmp(text, "127.", strlen("127.")) != 0 && strcmp(text, "::1") != 0) {
        if (address.any.sa_family == AF_INET)
            network_loop_address(text);
        firewall_admit(text, endpoint->port);
    }
    return listener;
}

const int *forwarder_listen(const struct forwards *forwards)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    int *listeners = process_alloc(forwards->count, sizeof *listeners);
    for (size_t i = 0; i < forwards->count; i++)
        listeners[i] = listen_at(&forwards->items[i].at);
    return listeners;
}

static int dial(const struct endpoint *endpoint)
{
    union socket_address address = to_socket(endpoint);
    int stream = socket(address.any.sa_family, SOCK_STREAM, 0);
    if (connect(stream, &address.any, sizeof address) == 0)
        return stream;
    close(stream);
    return -1;
}

static int dial_gateway(uint16_t port)
{
    struct endpoint gateway = { { 4 }, port };
    inet_pton(AF_INET, GATEWAY_ADDRESS, gateway.address.bytes);
    return dial(&gateway);
}

/* The answer is read a byte at a time, since the server's first bytes may follow it at once. */
static bool connect_out(struct connection *connection)
{
    const char *authority = connection->forward->authority;
    char head[4 * KIB];
    snprintf(head, sizeof head,
             "CONNECT %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: " FORWARDER_USER_AGENT "\r\n\r\n", authority,
             authority);
    connection->to = dial_gateway(GATEWAY_PROXY_PORT);
    if (connection->to < 0 || !write_all(connection->to, slice_of(head)))
        return false;
    size_t len = 0;
    while (!slice_ends(slice_at(head, len), S("\r\n\r\n")))
        if (len == sizeof head || read(connection->to, head + len++, 1) != 1)
            return false;
    return slice_starts(slice_at(head, len), S("HTTP/1.1 200 "));
}

static bool connect_in(struct connection *connection)
{
    struct endpoint server;
    if (recv(connection->from, &server, sizeof server, MSG_WAITALL) != sizeof server)
        return false;
    bool is_name = server.address.family == 0;
    connection->to = dial(is_name ? &(struct endpoint){ LOOPBACK_IPV4, server.port } : &server);
    if (connection->to < 0 && is_name)
        connection->to = dial(&(struct endpoint){ LOOPBACK_IPV6, server.port });
    return connection->to >= 0 && write_all(connection->from, S("."));
}

/* Resets the connection, so that its peer cannot mistake a cut stream for a complete one. */
static void cut(int stream)
{
    setsockopt(stream, SOL_SOCKET, SO_LINGER, &(struct linger){ true, 0 }, sizeof(struct linger));
    shutdown(stream, SHUT_RD); /* wakes the thread that reads it */
}

static void *copy(void *argument)
{
    const struct connection *way = argument;
    uint8_t chunk[COPY_SIZE];
    setsockopt(way->to, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    ssize_t count;
    while ((count = read(way->from, chunk, sizeof chunk)) > 0)
        if (!write_all(way->to, slice_at(chunk, (size_t)count)))
            return NULL;
    if (count == 0)
        shutdown(way->to, SHUT_WR);
    else
        cut(way->to);
    return NULL;
}

static bool start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    bool is_started = pthread_create(thread, &attributes, run, argument) == 0;
    pthread_attr_destroy(&attributes);
    return is_started;
}

static void finish(struct connection *connection)
{
    close(connection->from);
    close(connection->to);
    free(connection);
    sem_post(&free_places);
}

static void *serve(void *argument)
{
    struct connection *connection = argument;
    bool is_connected = (connection->forward ? connect_out : connect_in)(connection);
    struct connection back = { connection->to, connection->from };
    pthread_t other;
    if (is_connected && start_thread(&other, copy, &back)) {
        copy(connection);
        pthread_join(other, NULL);
    } else {
        cut(connection->from);
    }
    finish(connection);
    return NULL;
}

static void start_connection(int from, const struct forward *forward)
{
    struct connection *connection = from < 0 ? NULL : malloc(sizeof *connection);
    if (!connection) { /* out of descriptors or memory, until some connection ends */
        close(from);
        usleep(RETRY_MICROSECONDS);
        return;
    }
    *connection = (struct connection){ from, -1, forward };
    sem_wait(&free_places);
    pthread_t thread;
    if (start_thread(&thread, serve, connection))
        pthread_detach(thread);
    else
        finish(connection);
}

/* Returns whether all are connected. A dial fails while descriptors or ports have run out. */
static bool dial_hairpins(struct pollfd *hairpins)
{
    bool has_all = true;
    for (size_t i = 0; i < WAITING_HAIRPINS; i++) {
        if (hairpins[i].fd < 0)
            hairpins[i].fd = dial_gateway(GATEWAY_HAIRPIN_PORT);
        has_all &= hairpins[i].fd >= 0;
    }
    return has_all;
}

void forwarder_run(const struct forwards *forwards, const int *listeners)
{
    close(STDIN_FILENO);
    descriptors_keep(listeners, forwards->count);
    signal(SIGPIPE, SIG_IGN);
    sem_init(&free_places, 0, FORWARDED_CONNECTIONS_MAX);
    size_t count = forwards->count + WAITING_HAIRPINS;
    struct pollfd *waits = process_alloc(count, sizeof *waits);
    for (size_t i = 0; i < count; i++)
        waits[i] = (struct pollfd){ i < forwards->count ? listeners[i] : -1, POLLIN };
    for (;;) {
        poll(waits, count, dial_hairpins(waits + forwards->count) ? -1 : REDIAL_MILLISECONDS);
        for (size_t i = 0; i < count; i++) {
            if (waits[i].revents && i < forwards->count) {
                start_connection(accept(waits[i].fd, NULL, NULL), &forwards->items[i]);
            } else if (waits[i].revents) {
                start_connection(waits[i].fd, NULL);
                waits[i].fd = -1;
            }
        }
    }
}
