#include "proxy/cli/flags/client_flags.h"

#include "base/url.h"
#include "proxy/server/control.h"
#include "proxy/store/file.h"

#include <stdlib.h>

static result read_address(struct args *args, const char *listener, struct client_setup *setup,
                           struct problem *problem)
{
    const char *given = args_value(args, "proxy");
    slice text = slice_of(given ? given : listener);
    if (text.len == 0)
        return problem_set(problem, ERR_MISSING,
                           "the proxy has no plain listener; say where it is with --proxy");
    if (slice_starts_folded(text, S("http://"))) {
        text = slice_skip(text, S("http://").len);
        text = slice_split(&text, '/');
    }
    struct host host;
    if (failed(authority_parse(text, &host, &setup->port, NULL)) || setup->port == 0)
        return problem_set(problem, ERR_INVALID, "'%.*s' is not HOST:PORT", SLICE_ARGS(text));
    bool is_v6 = host.address.family == 6;
    const char *name = host.name;
    if (host.address.family && address_is_any(&host.address))
        name = is_v6 ? "::1" : "127.0.0.1";
    setup->host = arena_format(&args->arena, is_v6 ? "[%s]" : "%s", name);
    return setup->host ? OK : FAIL(ERR_MEMORY);
}

static result read_password(struct args *args, const json_t *settings, struct client_setup *setup,
                            struct problem *problem)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    slice password = slice_of(control_text(settings, "password"));
    if (password.len == 0 && args_has(args, "password-file")) {
        TRY(file_read(args_value(args, "password-file"), 16 * KIB, &text, problem));
        buf_consume(&text, slice_bom_len(buf_slice(&text)));
        password = slice_trim(buf_slice(&text));
    }
    if (password.len == 0)
        password = slice_of(getenv(PASSWORD_VARIABLE));
    if (password.len == 0) {
        complain("task '%s' has a password, which the URL lacks; give --password-file or " PASSWORD_VARIABLE
                 " to have it filled in",
                 setup->user);
        return OK;
    }
    setup->password = arena_text(&args->arena, password);
    return setup->password ? OK : FAIL(ERR_MEMORY);
}

result client_flags_read(struct args *args, const json_t *settings, struct client_setup *setup,
                         struct problem *problem)
{
    TRY(read_address(args, control_text(settings, "listener"), setup, problem));
    /* A service account's token is the password, but often only its pod has it. */
    bool has_token = json_is_true(json_object_get(settings, "uses_token")) &&
                     (args_has(args, "password-file") || getenv(PASSWORD_VARIABLE));
    if (!has_token && !json_is_true(json_object_get(settings, "uses_password")))
        return OK;
    setup->user = arena_text(&args->arena, slice_of(control_text(settings, "task_id")));
    return setup->user ? read_password(args, settings, setup, problem) : FAIL(ERR_MEMORY);
}
