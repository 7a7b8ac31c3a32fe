#include "proxy/net/upstream.h"

#include "base/encoding.h"

#include <stdio.h>

static result read_credentials(slice url, const struct url *parsed, struct arena *arena, slice *out)
{
    slice rest = slice_skip(url, slice_find(url, S("//")) + 2);
    slice userinfo = slice_take(rest, (size_t)(parsed->host_text.ptr - rest.ptr) - 1);
    CLEANUP(buf_wipe) struct buf pair = { 0 }, value = { 0 };
    TRY(percent_decode(userinfo, &pair));
    if (slice_find_byte(userinfo, ':') == NOT_FOUND)
        TRY(buf_put_byte(&pair, ':'));
    TRY(buf_put(&value, S("Basic ")));
    TRY(base64_encode(buf_slice(&pair), &value));
    return arena_copy(arena, buf_slice(&value), out);
}

static result read_bypass(slice text, struct arena *arena, struct upstream_bypass *out,
                          struct problem *problem)
{
    if (!failed(range_parse(text, &out->range, NULL)))
        return OK;
    slice name = slice_skip(text, slice_starts(text, S("*.")) ? 2 : slice_starts(text, S(".")));
    struct host host;
    if (failed(host_parse(name, &host, NULL)))
        return problem_set(
            problem, ERR_INVALID,
            "--upstream-bypass takes names and ranges, such as corp.example,10.0.0.0/8, not '%.*s'",
            SLICE_ARGS(text));
    return arena_copy(arena, host_name(&host), &out->name);
}

static result read_bypasses(struct upstream *upstream, const char *const *lists, size_t count,
                            struct arena *arena, struct problem *problem)
{
    size_t most = 0;
    for (size_t i = 0; i < count; i++)
        most += strlen(lists[i]) / 2 + 1;
    upstream->bypass = ARENA_NEW(arena, struct upstream_bypass, most);
    if (!upstream->bypass)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < count; i++) {
        for (slice rest = slice_of(lists[i]); rest.len > 0;) {
            slice item = slice_trim(slice_split(&rest, ','));
            if (item.len > 0)
                TRY(read_bypass(item, arena, &upstream->bypass[upstream->bypass_count++], problem));
        }
    }
    return OK;
}

result upstream_parse(const char *url, const char *const *bypass, size_t bypass_count, struct arena *arena,
                      struct upstream **out, struct problem *problem)
{
    (void)failed(problem_set(problem, ERR_MEMORY, "out of memory"));
    slice text = slice_of(strstr(url, "://") ? url : arena_format(arena, "http://%s", url));
    struct url parsed;
    struct problem cause;
    if (failed(url_parse(text, &parsed, &cause)))
        return problem_set(problem, ERR_INVALID,
                           "--upstream-proxy takes a URL such as http://user:password@proxy.example:3128: %s",
                           cause.text);
    struct upstream *upstream = ARENA_NEW(arena, struct upstream, 1);
    if (!upstream)
        return FAIL(ERR_MEMORY);
    *upstream = (struct upstream){ parsed.host, parsed.port, parsed.secure };
    CLEANUP(buf_free) struct buf label = { 0 };
    TRY(authority_write(&parsed.host, parsed.port, &label));
    TRY(arena_copy(arena, buf_slice(&label), &upstream->label));
    if (parsed.has_userinfo)
        TRY(read_credentials(text, &parsed, arena, &upstream->authorization));
    *out = upstream;
    return read_bypasses(upstream, bypass, bypass_count, arena, problem);
}

bool upstream_bypasses_name(const struct upstream *upstream, const struct host *host)
{
    if (host->address.family)
        return upstream_bypasses_address(upstream, &host->address);
    for (size_t i = 0; i < upstream->bypass_count; i++) {
        slice name = upstream->bypass[i].name;
        if (name.len > 0 && slice_ends(host_name(host), name) &&
            (host->len == name.len || host->name[host->len - name.len - 1] == '.'))
            return true;
    }
    return false;
}

bool upstream_bypasses_address(const struct upstream *upstream, const struct address *address)
{
    for (size_t i = 0; i < upstream->bypass_count; i++)
        if (upstream->bypass[i].name.len == 0 && range_contains(&upstream->bypass[i].range, address))
            return true;
    return false;
}

result upstream_put_fields(const struct upstream *upstream, unsigned hops, struct buf *out)
{
    if (upstream->authorization.len > 0)
        TRY(buf_format(out, "Proxy-Authorization: %.*s\r\n", SLICE_ARGS(upstream->authorization)));
    return buf_format(out, HOPS_FIELD ": %u\r\n", hops + 1);
}

result upstream_put_connect(const struct upstream *upstream, const struct host *host, uint16_t port,
                            unsigned hops, struct buf *out)
{
    TRY(buf_put(out, S("CONNECT ")));
    TRY(authority_write(host, port, out));
    TRY(buf_put(out, S(" HTTP/1.1\r\nHost: ")));
    TRY(authority_write(host, port, out));
    TRY(buf_put(out, S("\r\n")));
    TRY(upstream_put_fields(upstream, hops, out));
    return buf_put(out, S("\r\n"));
}

void upstream_word_refusal(const struct upstream *upstream, const struct http_head *response,
                           struct problem *out)
{
    const char *advice = "";
    if (response->status == 407)
        advice = "; give its user and password in the URL of --upstream-proxy";
    else if (response->status == 508)
        advice = "; the proxies form a loop";
    else if (response->status < 500 && upstream->target == UPSTREAM_GETS_ADDRESS)
        advice = "; if it filters by name, or allows CONNECT only to port 443, pass --upstream-target name";
    snprintf(out->text, sizeof out->text, "the upstream proxy %.*s answered %d%s",
             SLICE_ARGS(upstream->label), response->status, advice);
}
