/* A and AAAA are asked for separately: given both, c-ares 1.20 and later stop retrying one once the other has
 * answered. Later versions also shorten their tries for a server that has been quick, and close the socket of
 * a try that timed out, so that a slow reply is lost. A question that stays unanswered is therefore also put
 * to a patient channel, which tries once and waits. */
#define CARES_NO_DEPRECATED /* the successors of these calls are not in c-ares 1.18 */
#include "proxy/net/dns/resolver.h"

#include "base/memory.h"
#include "proxy/net/dns/cache.h"

#include <ares.h>
#include <stdio.h>

#define QUERIES_MAX 4096
#define QUERIES_PER_OWNER 1024
#define ADDRESSES_MAX 256
#define TTL_MIN 1 /* seconds; /etc/hosts gives 0 */
#define TTL_MAX 300
#define TTL_WITHOUT_IPV4 5
#define FIRST_TRY_MS 1000
#define LONGEST_TRY_MS 2000
#define DOUBLING_TRIES 3 /* before c-ares 1.22 */
#define SHORT_TRIES 7
#define LOOKUP_MS 10000
#define IPV6_GRACE_MS 1500 /* after the IPv4 addresses have come; some servers never answer for AAAA */
#define TICK_MS 100
#define UNANSWERED ARES_ETIMEOUT

/* For the addresses of one family, or of both from the hosts file. */
struct question {
    struct query *query;
    int family, status;
    uint64_t answered;
    struct ares_addrinfo *answer;
};

/* A name that is being looked up. It stays in `pending` until c-ares has made every call back. */
struct query {
    struct resolver *resolver;
    struct host host;
    const void *owner; /* whose lookup began it */
    struct list link, waiters;
    struct question four, six;
    uint64_t started;
    size_t in_ares;
    bool is_patient, is_delivered;
};

struct channel {
    struct resolver *resolver;
    ares_channel ares;
};

struct watch {
    uv_poll_t poll;
    struct list link;
    struct channel *channel;
    ares_socket_t socket;
};

struct resolver {
    uv_timer_t timer;
    struct channel files, quick, patient;
    size_t in_patient;
    bool is_closed, skips_hosts_file;
    struct list watches;
    struct list pending;
    struct dns_cache cache;
};

static uint64_t now(const struct resolver *resolver)
{
    return uv_now(resolver->timer.loop);
}

bool resolver_cached(struct resolver *resolver, const struct host *host, struct resolved *out)
{
    if (host->address.family) {
        *out = (struct resolved){ &host->address, 1 };
        return true;
    }
    const struct dns_entry *entry = dns_cache_find(&resolver->cache, host, now(resolver));
    if (entry)
        *out = (struct resolved){ entry->addresses, entry->count };
    return entry != NULL;
}

static const char *cause_of(int status)
{
    switch (status) {
    case ARES_ENOTFOUND:
        return "no such name";
    case ARES_ENODATA:
        return "the name has no address";
    case ARES_ETIMEOUT:
        return "no DNS server answered in time";
    case ARES_ECONNREFUSED: /* c-ares 1.18 also says this of a server that answers with an error */
    case ARES_ESERVFAIL:
    case ARES_EREFUSED:
        return "the DNS server failed, refused or could not be reached";
    default:
        return ares_strerror(status);
    }
}

static void add_address(struct dns_entry *entry, const struct sockaddr *found)
{
    struct address *address = &entry->addresses[entry->count];
    *address = (struct address){ .family = found->sa_family == AF_INET ? 4 : 6 };
    if (address->family == 4)
        memcpy(address->bytes, &((const struct sockaddr_in *)(const void *)found)->sin_addr, 4);
    else
        memcpy(address->bytes, &((const struct sockaddr_in6 *)(const void *)found)->sin6_addr, 16);
    for (size_t i = 0; i < entry->count; i++)
        if (address_equal(&entry->addresses[i], address))
            return;
    entry->count++;
}

static size_t count_addresses(const struct ares_addrinfo *answer, int *ttl)
{
    size_t count = 0;
    if (!answer)
        return 0;
    for (const struct ares_addrinfo_node *node = answer->nodes; node; node = node->ai_next, count++)
        *ttl = node->ai_ttl < *ttl ? node->ai_ttl : *ttl;
    for (const struct ares_addrinfo_cname *alias = answer->cnames; alias; alias = alias->next)
        *ttl = alias->ttl < *ttl ? alias->ttl : *ttl;
    return count;
}

static void add_family(struct dns_entry *entry, const struct ares_addrinfo *answer, int family)
{
    for (const struct ares_addrinfo_node *node = answer ? answer->nodes : NULL; node; node = node->ai_next)
        if (node->ai_family == family)
            add_address(entry, node->ai_addr);
}

static bool is_final(int status)
{
    return status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA;
}

static int fill_entry(struct dns_entry *entry, const struct query *query)
{
    const struct question *four = &query->four, *six = &query->six;
    /* If only the A query failed, it is soon tried again, since this machine may have no IPv6 route. */
    int ttl = is_final(four->status) ? TTL_MAX : TTL_WITHOUT_IPV4;
    size_t count = count_addresses(four->answer, &ttl) + count_addresses(six->answer, &ttl);
    if (count == 0) {
        int status =
            four->status == ARES_SUCCESS || four->status == ARES_ENODATA ? six->status : four->status;
        return status == ARES_SUCCESS ? ARES_ENODATA : status;
    }
    if (count > ADDRESSES_MAX) /* not cut short, since the caller must judge them all */
        return ARES_EBADRESP;
    entry->addresses = memory_zeroed(count, sizeof *entry->addresses);
    if (!entry->addresses)
        return ARES_ENOMEM;
    add_family(entry, four->answer, AF_INET);
    add_family(entry, four->family == AF_UNSPEC ? four->answer : six->answer, AF_INET6);
    entry->host = query->host;
    entry->expiry = now(query->resolver) + (uint64_t)(ttl < TTL_MIN ? TTL_MIN : ttl) * 1000;
    return ARES_SUCCESS;
}

static void deliver(struct resolver *resolver, struct query *query)
{
    query->is_delivered = true;
    struct dns_entry *entry = NEW(struct dns_entry);
    int status = entry ? fill_entry(entry, query) : ARES_ENOMEM;
    struct resolved answer = { 0 };
    char failure[HOST_NAME_MAX_LEN + 128];
    snprintf(failure, sizeof failure, "the DNS lookup of %s failed: %s", query->host.name, cause_of(status));
    struct list waiters;
    list_init(&waiters);
    while (!list_is_empty(&query->waiters))
        list_append(&waiters, query->waiters.next);
    if (status == ARES_SUCCESS) {
        answer = (struct resolved){ entry->addresses, entry->count };
        dns_cache_store(&resolver->cache, entry, now(resolver));
    } else {
        dns_entry_free(entry);
    }
    while (!list_is_empty(&waiters)) {
        struct lookup *lookup = CONTAINER_OF(waiters.next, struct lookup, link);
        lookup_cancel(lookup);
        lookup->timed_out = status == UNANSWERED;
        if (!resolver->is_closed)
            lookup->done(lookup, status == ARES_SUCCESS ? &answer : NULL,
                         status == ARES_SUCCESS ? NULL : failure);
    }
}

static void on_answer(void *self, int status, int timeouts, struct ares_addrinfo *answer)
{
    (void)timeouts;
    struct question *question = self;
    question->query->in_ares--;
    if (question->status == UNANSWERED) {
        question->status = status;
        question->answered = now(question->query->resolver);
        question->answer = answer;
    } else if (answer) {
        ares_freeaddrinfo(answer);
    }
}

/* A failure here leaves the other channel to try its other servers. */
static void on_patient_answer(void *self, int status, int timeouts, struct ares_addrinfo *answer)
{
    ((struct question *)self)->query->resolver->in_patient--;
    on_answer(self, is_final(status) ? status : UNANSWERED, timeouts, answer);
}

static void ask(struct channel *channel, struct question *question, ares_addrinfo_callback callback)
{
    const struct host *host = &question->query->host;
    /* Sorting would connect a socket to each address, before any has been judged. */
    struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT, .ai_family = question->family };
    question->query->in_ares++;
    ares_getaddrinfo(channel->ares, host_is_localhost(host_name(host)) ? "localhost" : host->name, NULL,
                     &hints, callback, question);
}

/* Setting the servers anew makes c-ares forget how quick they have been. */
static void restore_patience(struct resolver *resolver)
{
    struct ares_addr_port_node *servers = NULL;
    if (ares_get_servers_ports(resolver->quick.ares, &servers) != ARES_SUCCESS)
        return;
    ares_set_servers_ports(resolver->patient.ares, NULL);
    ares_set_servers_ports(resolver->patient.ares, servers);
    ares_free_data(servers);
}

static void ask_patiently(struct resolver *resolver, struct question *question)
{
    if (question->status != UNANSWERED)
        return;
    if (resolver->in_patient++ == 0)
        restore_patience(resolver);
    ask(&resolver->patient, question, on_patient_answer);
}

static bool is_ready(const struct query *query, uint64_t time)
{
    const struct question *four = &query->four;
    bool waits_for_six = query->six.status == UNANSWERED &&
                         (four->status != ARES_SUCCESS || time < four->answered + IPV6_GRACE_MS);
    return (four->status != UNANSWERED && !waits_for_six) || time >= query->started + LOOKUP_MS;
}

static void query_free(struct query *query)
{
    list_remove(&query->link);
    while (!list_is_empty(&query->waiters))
        list_remove(query->waiters.next);
    if (query->four.answer)
        ares_freeaddrinfo(query->four.answer);
    if (query->six.answer)
        ares_freeaddrinfo(query->six.answer);
    memory_free(query);
}

/* Waiters are called only here, never from inside c-ares, so they may start or cancel lookups. */
static void deliver_ready(struct resolver *resolver)
{
    struct list *node = resolver->pending.next;
    while (node != &resolver->pending) {
        struct query *query = CONTAINER_OF(node, struct query, link);
        node = node->next;
        if (!query->is_delivered && is_ready(query, now(resolver)))
            deliver(resolver, query);
        if (resolver->is_closed)
            return;
        if (query->is_delivered && query->in_ares == 0) {
            query_free(query);
        } else if (!query->is_delivered && !query->is_patient &&
                   now(resolver) >= query->started + FIRST_TRY_MS) {
            query->is_patient = true;
            ask_patiently(resolver, &query->four);
            ask_patiently(resolver, &query->six);
        }
    }
    if (list_is_empty(&resolver->pending))
        uv_timer_stop(&resolver->timer);
}

static void on_tick(uv_timer_t *timer)
{
    struct resolver *resolver = CONTAINER_OF(timer, struct resolver, timer);
    ares_process_fd(resolver->quick.ares, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    ares_process_fd(resolver->patient.ares, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    deliver_ready(resolver);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct watch *watch = CONTAINER_OF(poll, struct watch, poll);
    if (status < 0) { /* libuv stops watching at an error, which c-ares learns of by reading */
        events = UV_READABLE | UV_WRITABLE;
        uv_poll_start(poll, UV_READABLE, on_ready);
    }
    ares_process_fd(watch->channel->ares, events & UV_READABLE ? watch->socket : ARES_SOCKET_BAD,
                    events & UV_WRITABLE ? watch->socket : ARES_SOCKET_BAD);
    deliver_ready(watch->channel->resolver);
}

static void on_watch_closed(uv_handle_t *handle)
{
    memory_free(CONTAINER_OF(handle, struct watch, poll));
}

static struct watch *watch_new(struct channel *channel, ares_socket_t socket)
{
    struct resolver *resolver = channel->resolver;
    struct watch *watch = NEW(struct watch);
    if (!watch || uv_poll_init_socket(resolver->timer.loop, &watch->poll, socket) != 0) {
        memory_free(watch);
        return NULL;
    }
    watch->channel = channel;
    watch->socket = socket;
    list_append(&resolver->watches, &watch->link);
    return watch;
}

/* If a socket cannot be watched, its queries time out. */
static void on_socket_state(void *self, ares_socket_t socket, int readable, int writable)
{
    struct resolver *resolver = ((struct channel *)self)->resolver;
    struct watch *watch = NULL;
    LIST_FOR_EACH (node, &resolver->watches)
        if (CONTAINER_OF(node, struct watch, link)->socket == socket)
            watch = CONTAINER_OF(node, struct watch, link);
    int events = (readable ? UV_READABLE : 0) | (writable ? UV_WRITABLE : 0);
    if (!watch && events)
        watch = watch_new(self, socket);
    if (watch && events) {
        uv_poll_start(&watch->poll, events, on_ready);
    } else if (watch) {
        list_remove(&watch->link);
        uv_close((uv_handle_t *)&watch->poll, on_watch_closed);
    }
}

static struct query *find_pending(struct resolver *resolver, const struct host *host)
{
    LIST_FOR_EACH (node, &resolver->pending) {
        struct query *query = CONTAINER_OF(node, struct query, link);
        if (!query->is_delivered && host_equal(&query->host, host))
            return query;
    }
    return NULL;
}

/* Limits the queries under way, in all and for each owner. A query continues after its waiters have left, so
 * nothing else bounds them. */
static bool has_room_for(struct resolver *resolver, const void *owner)
{
    size_t all = 0, own = 0;
    LIST_FOR_EACH (node, &resolver->pending) {
        all++;
        own += CONTAINER_OF(node, struct query, link)->owner == owner;
    }
    return all < QUERIES_MAX && own < QUERIES_PER_OWNER;
}

/* A name in the hosts file is not sent to DNS, even for the family that the file lacks. */
static void start_query(struct resolver *resolver, struct query *query)
{
    query->four = (struct question){ query, AF_UNSPEC, UNANSWERED };
    query->six = (struct question){ query, AF_INET6, ARES_ENODATA };
    if (!resolver->skips_hosts_file || host_is_localhost(host_name(&query->host)))
        ask(&resolver->files, &query->four, on_answer); /* which is called at once */
    if (!query->four.answer) {
        query->four.family = AF_INET;
        query->four.status = query->six.status = UNANSWERED;
        ask(&resolver->quick, &query->four, on_answer);
        ask(&resolver->quick, &query->six, on_answer);
    }
    if (query->in_ares == 0 || !uv_is_active((uv_handle_t *)&resolver->timer))
        uv_timer_start(&resolver->timer, on_tick, query->in_ares > 0 ? TICK_MS : 0, TICK_MS);
}

result resolver_lookup(struct resolver *resolver, const struct host *host, const void *owner,
                       struct lookup *lookup)
{
    INVARIANT(host->address.family == 0);
    struct query *query = find_pending(resolver, host);
    if (!query) {
        if (!has_room_for(resolver, owner))
            return FAIL(ERR_LIMIT);
        query = NEW(struct query);
        if (!query)
            return FAIL(ERR_MEMORY);
        *query = (struct query){ resolver, *host, owner, .started = now(resolver) };
        list_init(&query->waiters);
        list_append(&resolver->pending, &query->link);
        start_query(resolver, query);
    }
    list_append(&query->waiters, &lookup->link);
    return OK;
}

/* `source` is c-ares's letter for the hosts file or for DNS. */
static int channel_open(struct resolver *resolver, struct channel *channel, char source, int try_ms,
                        int tries)
{
    char lookups[] = { source, 0 };
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
        .timeout = try_ms,
        .tries = tries,
        .ndomains = 0, /* c-ares 1.18 searches in spite of the flag, unless given none */
        .lookups = lookups,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = channel,
    };
    int mask = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_DOMAINS | ARES_OPT_LOOKUPS |
               ARES_OPT_SOCK_STATE_CB;
#ifdef ARES_OPT_QUERY_CACHE
    mask |= ARES_OPT_QUERY_CACHE; /* with a TTL of 0: later versions' own cache would outlast TTL_MAX */
#endif
#ifdef ARES_OPT_MAXTIMEOUTMS
    mask |= ARES_OPT_MAXTIMEOUTMS;
    options.maxtimeout = try_ms > LONGEST_TRY_MS ? try_ms : LONGEST_TRY_MS;
#endif
    channel->resolver = resolver;
    return ares_init_options(&channel->ares, &options, mask);
}

static int open_channels(struct resolver *resolver, const struct endpoint *server)
{
    char text[ADDRESS_TEXT_SIZE];
    int version = 0;
    ares_version(&version);
    int tries = version < 0x011600 ? DOUBLING_TRIES : SHORT_TRIES;
    int status = ares_library_init(ARES_LIB_INIT_ALL);
    if (status == ARES_SUCCESS)
        status = channel_open(resolver, &resolver->files, 'f', FIRST_TRY_MS, 1);
    if (status == ARES_SUCCESS)
        status = channel_open(resolver, &resolver->quick, 'b', FIRST_TRY_MS, tries);
    if (status == ARES_SUCCESS)
        status = channel_open(resolver, &resolver->patient, 'b', LOOKUP_MS - FIRST_TRY_MS, 1);
    if (status == ARES_SUCCESS && server)
        status = ares_set_servers_ports_csv(resolver->quick.ares, endpoint_format(server, text));
    if (status == ARES_SUCCESS && server)
        status = ares_set_servers_ports_csv(resolver->patient.ares, text);
    return status;
}

static void close_channels(struct resolver *resolver)
{
    const ares_channel all[] = { resolver->files.ares, resolver->quick.ares, resolver->patient.ares };
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i])
            ares_destroy(all[i]);
}

result resolver_new(uv_loop_t *loop, const struct endpoint *server, struct resolver **out,
                    struct problem *problem)
{
    struct resolver *resolver = NEW(struct resolver);
    if (!resolver)
        return problem_set(problem, ERR_MEMORY, "out of memory while setting up DNS");
    list_init(&resolver->watches);
    list_init(&resolver->pending);
    int status = open_channels(resolver, server);
    if (status != ARES_SUCCESS) {
        close_channels(resolver);
        memory_free(resolver);
        return problem_set(problem, ERR_SYSTEM, "cannot set up DNS: %s", ares_strerror(status));
    }
    uv_timer_init(loop, &resolver->timer);
    *out = resolver;
    return OK;
}

void resolver_skip_hosts_file(struct resolver *resolver)
{
    resolver->skips_hosts_file = true;
}

static void on_closed(uv_handle_t *handle)
{
    struct resolver *resolver = CONTAINER_OF(handle, struct resolver, timer);
    dns_cache_clear(&resolver->cache);
    memory_free(resolver);
}

void resolver_close(struct resolver *resolver)
{
    if (!resolver)
        return;
    resolver->is_closed = true;
    close_channels(resolver);
    LIST_FOR_EACH (node, &resolver->pending)
        query_free(CONTAINER_OF(node, struct query, link));
    uv_close((uv_handle_t *)&resolver->timer, on_closed);
}
