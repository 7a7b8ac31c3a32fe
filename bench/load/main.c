/* The load generator, which bench/traffic.py drives and explains:
 *
 *   load PORT HOST CA CONNECT REQUEST EXPECTED THREADS CONNECTIONS REQUESTS RATE RECONNECT
 *        STREAMS AUTHORITY PATH [REQUEST EXPECTED]...
 *
 * It opens its connections and prints "ready"; waits for a line; makes the requests; prints the median and
 * the 99th percentile of their latency in nanoseconds; and keeps the connections until stdin ends.
 * Further pairs of files replace the first pair in the requests that it times, one pair each. */
#include "bench/load/client.h"

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECOND UINT64_C(1000000000)

static struct {
    struct script script, *sequence; /* the second is NULL, or has one for each request */
    uint64_t threads, connections, requests, rate;
    bool reconnect;
    pthread_barrier_t barrier;
    uint64_t start;
    struct client *clients;
    uint64_t *latencies;
} run;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* With a rate, latency counts from when a request was due, so that a stall is charged to every request
 * that it put off. */
static uint64_t wait_until_due(uint64_t request)
{
    if (run.rate == 0)
        return now();
    uint64_t due = run.start + request * SECOND / run.rate;
    struct timespec time = { (time_t)(due / SECOND), (long)(due % SECOND) };
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
    return due;
}

/* Thread n has every connection and request whose number is n modulo the number of threads. */
static void *drive(void *first_client)
{
    uint64_t thread = (uint64_t)((struct client *)first_client - run.clients);
    for (uint64_t i = thread; i < run.connections; i += run.threads) {
        client_open(&run.clients[i], &run.script);
        if (run.script.request.len + run.script.expected_body.len < MIB)
            client_exchange(&run.clients[i], &run.script);
    }
    pthread_barrier_wait(&run.barrier);
    pthread_barrier_wait(&run.barrier);
    for (uint64_t i = thread; i < run.requests; i += run.threads) {
        struct client *client = &run.clients[i % run.connections];
        uint64_t start = wait_until_due(i);
        if (run.reconnect) {
            client_close(client);
            client_open(client, &run.script);
        }
        client_exchange(client, run.sequence ? &run.sequence[i] : &run.script);
        run.latencies[i] = now() - start;
    }
    pthread_barrier_wait(&run.barrier);
    return NULL;
}

static slice map_file(const char *path)
{
    struct stat status;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &status))
        err(2, "%s", path);
    size_t size = (size_t)status.st_size;
    void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0) : NULL;
    if (bytes == MAP_FAILED)
        err(2, "%s", path);
    close(file);
    return (slice){ bytes, size };
}

/* Keeps no sessions, so each handshake is a full one. */
static SSL_CTX *tls_context(const char *ca)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context || !SSL_CTX_load_verify_file(context, ca) ||
        !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set1_groups_list(context, "X25519") ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256"))
        errx(2, "cannot set up TLS with %s", ca);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

static void read_arguments(char **argv)
{
    run.script = (struct script){
        .port = (uint16_t)strtoul(argv[1], NULL, 10),
        .host = argv[2],
        .tls = *argv[3] ? tls_context(argv[3]) : NULL,
        .connect = slice_of(argv[4]),
        .request = map_file(argv[5]),
        .expected_body = map_file(argv[6]),
        .streams = strtoull(argv[12], NULL, 10),
        .authority = argv[13],
        .path = argv[14],
    };
    run.threads = strtoull(argv[7], NULL, 10);
    run.connections = strtoull(argv[8], NULL, 10);
    run.requests = strtoull(argv[9], NULL, 10);
    run.rate = strtoull(argv[10], NULL, 10);
    run.reconnect = *argv[11] == '1';
    if (run.threads == 0 || run.requests == 0 || run.connections == 0 || run.connections % run.threads)
        errx(2, "there must be requests, and the threads must divide the connections");
}

static void read_sequence(char **paths, size_t count)
{
    if (count != 2 * run.requests || !(run.sequence = calloc(run.requests, sizeof *run.sequence)))
        errx(2, "there must be a pair of files for each request");
    for (size_t i = 0; i < run.requests; i++) {
        run.sequence[i] = run.script;
        run.sequence[i].request = map_file(paths[2 * i]);
        run.sequence[i].expected_body = map_file(paths[2 * i + 1]);
    }
}

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv)
{
    if (argc < 15)
        errx(2, "run me through ./do bench");
    signal(SIGPIPE, SIG_IGN);
    setlinebuf(stdout);
    read_arguments(argv);
    if (argc > 15)
        read_sequence(argv + 15, (size_t)argc - 15);
    run.clients = calloc(run.connections, sizeof *run.clients);
    run.latencies = calloc(run.requests, sizeof *run.latencies);
    if (!run.clients || !run.latencies || pthread_barrier_init(&run.barrier, NULL, (unsigned)run.threads + 1))
        err(1, "starting");
    for (uint64_t i = 0; i < run.threads; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, drive, &run.clients[i]) || pthread_detach(thread))
            errx(1, "cannot start a thread");
    }

    pthread_barrier_wait(&run.barrier);
    puts("ready");
    if (getchar() == EOF)
        return 0;
    run.start = now();
    pthread_barrier_wait(&run.barrier);
    pthread_barrier_wait(&run.barrier);

    qsort(run.latencies, run.requests, sizeof *run.latencies, compare);
    printf("%llu %llu\n", (unsigned long long)run.latencies[run.requests / 2],
           (unsigned long long)run.latencies[run.requests * 99 / 100]);
    while (getchar() != EOF)
        continue;
    return 0;
}
