#include "proxy/cli/support/traffic.h"

#include "proxy/decision/gate.h"
#include "proxy/store/log/log_reader.h"

/* False for what egress rules do not decide, and for a host that the log had to mask. */
static bool logged_fill(const struct event *event, struct logged *out)
{
    char text[RULE_HOST_TEXT_SIZE];
    bool is_traffic =
        event->action == EVENT_REQUEST || event->action == EVENT_TUNNEL || event->action == EVENT_LOOKUP;
    if (!is_traffic || event->task.len == 0 || event->tool.len > 0 || event->relay_host.len > 0 ||
        slice_equal(event->host, S(INTERNAL_HOST)) || (event->port == 0 && event->action != EVENT_LOOKUP) ||
        failed(host_parse(slice_of(rule_host_format(event->host, 0, text)), &out->host, NULL)))
        return false;
    out->event = event;
    out->facts =
        (struct facts){ .host = &out->host, .port = event->action == EVENT_LOOKUP ? 0 : event->port };
    if (event->action == EVENT_REQUEST && event->path.len > 0 && !slice_equal(event->method, S("CONNECT"))) {
        out->facts.method = event->method;
        out->facts.path = event->path;
        out->facts.payload = event_payload(event);
    }
    if (event->address.family != 0) {
        out->facts.addresses = &event->address;
        out->facts.address_count = 1;
    }
    return true;
}

static result visit_log(struct log_reader *reader,
                        result (*visit)(void *context, const struct logged *logged), void *context,
                        struct problem *problem)
{
    for (;;) {
        const struct event *event = NULL;
        struct logged logged;
        TRY(log_reader_next(reader, &event, problem));
        if (!event)
            return OK;
        if (logged_fill(event, &logged))
            TRY(visit(context, &logged));
    }
}

result traffic_each(char *const *paths, result (*visit)(void *context, const struct logged *logged),
                    void *context, struct problem *problem)
{
    for (; *paths; paths++) {
        struct log_reader *reader = NULL;
        TRY(log_reader_open(*paths, &reader, problem));
        result outcome = visit_log(reader, visit, context, problem);
        log_reader_free(reader);
        TRY(outcome);
    }
    return OK;
}

enum service logged_service(const struct logged *logged)
{
    for (enum service service = SERVICE_NONE + 1; service < SERVICE_COUNT; service++)
        if (http_list_has(logged->event->rule_terms, slice_of(service_name(service))))
            return service;
    return SERVICE_NONE;
}

bool logged_is_refused_write(const struct logged *logged)
{
    return logged->event->reason == REASON_PATH_NOT_ALLOWED && service_narrows(logged_service(logged));
}
