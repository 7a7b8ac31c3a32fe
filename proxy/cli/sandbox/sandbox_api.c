#include "proxy/cli/sandbox/sandbox_api.h"

#include "base/embed.h"
#include "base/encoding.h"
#include "proxy/cli/flags/run_flags.h"
#include "proxy/cli/sandbox/sandbox_command.h"
#include "proxy/cli/support/run_result.h"
#include "proxy/decision/denial.h"
#include "proxy/pep/json/unicode.h"
#include "proxy/pep/json/value.h"
#include "proxy/sandbox/common/file_copy.h"
#include "proxy/sandbox/stdio_relay.h"
#include "proxy/wire/http1.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

EMBEDDED(sandbox_api)

#define COMMAND_MAX_BYTES (2 * MIB) /* as the kernel has it by default */
#define NOTICES_MAX_BYTES (64 * KIB)

struct request {
    const struct api_grant *grant;
    const struct api_call *call;
    slice query, body;
    const char *id;      /* if the path has one */
    json_t *description; /* of that sandbox */
    json_t *members;     /* of the body */
    struct problem problem;

    struct http1_writer writer;
    struct buf out;
    struct buf partial[2]; /* of stdout and stderr: a character whose last bytes are still to come */
};

static void flush(struct request *request)
{
    if (!write_all(STDOUT_FILENO, buf_slice(&request->out)))
        _exit(0);
    buf_truncate(&request->out, 0);
}

static void put_head(struct request *request, int status, const char *type)
{
    CLEANUP(answer_free) struct answer answer = { 0 };
    bool keeps_alive = false;
    need_ok(answer_head(&answer, status, status < 400 ? S("OK") : S("Refused"), slice_of(type)));
    answer.head->has_body = true;
    answer.head->length = HTTP_LENGTH_UNKNOWN;
    need_ok(http1_write_response(&request->writer, answer.head, request->call->version, &keeps_alive,
                                 &request->out));
}

static void put_body(struct request *request, slice bytes)
{
    if (bytes.len > 0)
        need_ok(http1_write_body(&request->writer, &(struct flow_event){ FLOW_DATA, .data = bytes },
                                 &request->out));
}

static void put_line(struct request *request, json_t *value) /* takes `value` */
{
    char *text = json_dumps(value, JSON_COMPACT);
    if (!text)
        die("out of memory");
    size_t len = strlen(text);
    text[len] = '\n';
    put_body(request, slice_at(text, len + 1));
    free(text);
    json_decref(value);
}

static result finish(struct request *request)
{
    need_ok(http1_write_body(&request->writer, &(struct flow_event){ FLOW_END }, &request->out));
    flush(request);
    return OK;
}

static result answer(struct request *request, int status, json_t *value)
{
    put_head(request, status, "application/json");
    put_line(request, value);
    return finish(request);
}

static result refuse(struct request *request, int status, slice why)
{
    return answer(request, status, json_pack("{so}", "error", json_lossy(why)));
}

static json_t *names_of(json_t *paths)
{
    json_t *names = json_array();
    for (void *at = json_object_iter(paths); at; at = json_object_iter_next(paths, at))
        json_array_append_new(names, json_string(json_object_iter_key(at)));
    return names;
}

static result get_openapi(struct request *request)
{
    put_head(request, 200, "application/json");
    put_body(request, sandbox_api());
    return finish(request);
}

static result get_choices(struct request *request)
{
    return answer(request, 200,
                  json_pack("{so so}", "policies", names_of(request->grant->policies), "folders",
                            names_of(request->grant->folders)));
}

bool api_owns(const struct api_grant *grant, const json_t *description)
{
    return json_integer_value(json_object_get(description, "owner")) == grant->owner &&
           json_object_get(description, "policy");
}

static result list_sandboxes(struct request *request)
{
    json_t *all = live_list(request->grant->registry);
    for (size_t i = json_array_size(all); i-- > 0;)
        if (!api_owns(request->grant, json_array_get(all, i)))
            json_array_remove(all, i);
    return answer(request, 200, json_pack("{so}", "sandboxes", all));
}

/* `format` is as for json_unpack(). What it yields lasts as long as the request. */
static result read_body(struct request *request, const char *format, ...)
{
    json_error_t error;
    slice body = request->body.len ? request->body : S("{}");
    json_t *root = request->members =
        json_loadb((const char *)body.ptr, body.len, JSON_REJECT_DUPLICATES, &error);
    va_list values;
    va_start(values, format);
    bool is_read = root && json_vunpack_ex(root, &error, JSON_STRICT, format, values) == 0;
    va_end(values);
    if (is_read)
        return OK;
    const char *unknown = strstr(error.text, "left unpacked: "); /* jansson's words for unknown members */
    if (root && unknown)
        return problem_set(&request->problem, ERR_INVALID,
                           "unknown member in the body: %s; see /v1/openapi.json", strchr(unknown, ':') + 2);
    return problem_set(&request->problem, ERR_INVALID, "the body is wrong: %s",
                       json_error_code(&error) == json_error_null_character ? "a string contains NUL"
                                                                            : error.text);
}

static result read_seconds(struct request *request, const json_t *given, uint64_t *out)
{
    json_int_t seconds = json_integer_value(given);
    if (given && (seconds < 1 || seconds > YEAR_SECONDS))
        return problem_set(&request->problem, ERR_INVALID, "a time is a whole number of seconds from 1 to %d",
                           YEAR_SECONDS);
    *out = (uint64_t)seconds;
    return OK;
}

/* Always with a value, so that a caller cannot ask for one of this process's variables. */
static result read_variables(struct request *request, json_t *given, struct strings *out)
{
    bool is_sound = !given || json_is_object(given);
    for (void *at = json_object_iter(given); at && is_sound; at = json_object_iter_next(given, at)) {
        const char *name = json_object_iter_key(at), *value = json_string_value(json_object_iter_value(at));
        is_sound = value && !strchr(name, '=') && strlen(name) + strlen(value) < FRAME_MAX;
        if (is_sound)
            strings_push(out, process_format("%s=%s", name, value));
    }
    return is_sound ? OK
                    : problem_set(&request->problem, ERR_INVALID,
                                  "env maps names to strings of under %zu KiB", FRAME_MAX / KIB);
}

static result pick(struct request *request, const json_t *paths, const char *what, const char *name,
                   const char **out)
{
    *out = name ? json_string_value(json_object_get(paths, name)) : NULL;
    if (name && !*out)
        return problem_set(&request->problem, ERR_INVALID, "there is no %s '%.100s'; see /v1/choices", what,
                           name);
    return OK;
}

/* A caller may shorten the operator's time, and never lengthen it. */
static result limit_time(struct request *request, struct args *args, const char *flag, const json_t *given,
                         uint64_t most)
{
    uint64_t seconds = 0;
    TRY(read_seconds(request, given, &seconds));
    TRY(flag_number(request->grant->args, flag, YEAR_SECONDS, &most, &request->problem));
    seconds = seconds && (!most || seconds < most) ? seconds : most;
    return seconds ? args_add(args, flag, process_format("%zu", (size_t)seconds)) : OK;
}

/* The policies that were not picked are hidden from the task too, or it could rewrite a later sandbox's. */
static result copy_settings(const struct args *from, struct args *to)
{
    for (const struct setting *flag = from->settings; flag; flag = flag->next)
        if (strcmp(flag->name, "idle") != 0 && strcmp(flag->name, "timeout") != 0)
            TRY(args_add(to, strcmp(flag->name, "policy") == 0 ? OFFERED_POLICY : flag->name, flag->value));
    return OK;
}

static result read_creation(struct request *request, struct args *args, struct creation *creation)
{
    const struct api_grant *grant = request->grant;
    const char *policy = NULL, *folder = NULL, *file;
    json_t *env = NULL, *idle = NULL, *timeout = NULL;
    int review = false;
    struct strings variables = { 0 };
    TRY(read_body(request, "{s?s s?s s?o s?o s?o s?b}", "policy", &policy, "folder", &folder, "env", &env,
                  "idle_seconds", &idle, "timeout_seconds", &timeout, "review", &review));
    if (!policy && json_object_size(grant->policies) > 1)
        return problem_set(&request->problem, ERR_INVALID, "name a policy; see /v1/choices");
    policy = policy ? policy : json_object_iter_key(json_object_iter(grant->policies));
    TRY(pick(request, grant->policies, "policy", policy, &file));
    TRY(pick(request, grant->folders, "folder", folder, &creation->folder));
    TRY(read_variables(request, env, &variables));
    TRY(copy_settings(grant->args, args));
    TRY(limit_time(request, args, "idle", idle, LIVE_IDLE_SECONDS));
    TRY(limit_time(request, args, "timeout", timeout, 0));
    TRY(file ? args_add(args, "policy", file) : OK);
    TRY(review ? args_add(args, "review", "") : OK);
    for (size_t i = 0; i < variables.count; i++)
        TRY(args_add(args, "env", variables.items[i]));
    creation->details = json_pack("{ss? ss?}", "policy", policy, "folder", folder);
    return OK;
}

/* Returns a descriptor that holds the place until it is closed, or -1. */
static int take_place(const struct api_grant *grant)
{
    int file = open(process_format("/proc/self/fd/%d", grant->places), O_RDWR | O_CLOEXEC);
    need(file >= 0, "cannot count the sandboxes");
    for (off_t place = 0; (uint64_t)place < grant->place_count; place++)
        if (fcntl(file, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_start = place, .l_len = 1 }) == 0)
            return file;
    close(file);
    return -1;
}

static result start_sandbox(struct request *request, struct args *args)
{
    const struct api_grant *grant = request->grant;
    struct creation creation = { .owner = grant->owner, .notices = memory_file(S("")) };
    TRY(read_creation(request, args, &creation));
    json_auto_t *details = creation.details;
    creation.held = take_place(grant);
    if (creation.held < 0)
        return refuse(request, 429, S("as many sandboxes are running as this server allows"));
    json_t *description = NULL;
    int status = sandbox_create(args, &creation, &description);
    close(creation.held);
    if (description)
        return answer(request, 201, description);
    static char text[NOTICES_MAX_BYTES];
    ssize_t len = pread(creation.notices, text, sizeof text, 0);
    return refuse(request, status == EXIT_USAGE ? 400 : 500,
                  len > 0 ? slice_trim(slice_at(text, (size_t)len)) : S("the sandbox did not start"));
}

static result create_sandbox(struct request *request)
{
    const struct args *own = request->grant->args;
    struct args args = { own->command, .operands = own->operands + own->operand_count };
    result outcome = start_sandbox(request, &args);
    arena_free(&args.arena);
    return outcome;
}

static result get_sandbox(struct request *request)
{
    return answer(request, 200, json_incref(request->description));
}

static result stop_sandbox(struct request *request)
{
    json_t *ended = NULL;
    slice notices;
    TRY(live_stop(request->grant->registry, request->id, &ended, &notices, &request->problem));
    json_object_set_new(ended, "notices", json_lossy(notices));
    return answer(request, 200, ended);
}

/* How many of the last bytes start a UTF-8 character that they do not finish. */
static size_t unfinished_len(slice bytes)
{
    for (size_t count = 1; count <= 3 && count <= bytes.len; count++) {
        uint8_t byte = bytes.ptr[bytes.len - count];
        if ((byte & 0xc0) != 0x80)
            return count < (byte >= 0xf0 ? 4U : byte >= 0xe0 ? 3U : byte >= 0xc0 ? 2U : 1U) ? count : 0;
    }
    return 0;
}

/* Without jansson, which takes several times as long over a string. */
static result write_output(const char *name, slice bytes, struct buf *line)
{
    TRY(buf_format(line, "{\"%s\":", name));
    TRY(value_write_unicode(&(struct value){ .kind = VALUE_STRING, .text = bytes }, line));
    if (!unicode_is_valid(bytes)) {
        TRY(buf_format(line, ",\"%s_base64\":\"", name));
        TRY(base64_encode(bytes, line));
        TRY(buf_put_byte(line, '"'));
    }
    return buf_put(line, S("}\n"));
}

static void put_output(struct request *request, int number, size_t held)
{
    struct buf *partial = &request->partial[number == STDERR_FILENO];
    if (partial->len == held)
        return;
    CLEANUP(buf_free) struct buf line = { 0 };
    need_ok(write_output(number == STDERR_FILENO ? "stderr" : "stdout",
                         slice_at(partial->ptr, partial->len - held), &line));
    buf_consume(partial, partial->len - held);
    put_body(request, buf_slice(&line));
}

static slice encode_output(void *context, int number, slice bytes)
{
    struct request *request = context;
    struct buf *partial = &request->partial[number == STDERR_FILENO];
    buf_truncate(&request->out, 0);
    need_ok(buf_put(partial, bytes));
    put_output(request, number, unfinished_len(buf_slice(partial)));
    return buf_slice(&request->out);
}

static result read_command(struct request *request, struct relay_options *options)
{
    json_t *command = NULL, *env = NULL, *timeout = NULL;
    const char *input = "";
    struct strings words = { 0 }, settings = { 0 };
    TRY(read_body(request, "{so s?o s?s s?s s?o}", "command", &command, "env", &env, "workdir",
                  &options->folder, "stdin", &input, "timeout_seconds", &timeout));
    size_t total = 0;
    for (size_t i = 0; i < json_array_size(command); i++) {
        const json_t *word = json_array_get(command, i);
        total += json_string_length(word) + sizeof(char *);
        if (json_is_string(word) && json_string_length(word) <= FRAME_MAX)
            strings_push(&words, json_string_value(word));
    }
    if (words.count == 0 || words.count < json_array_size(command) || total > COMMAND_MAX_BYTES)
        return problem_set(&request->problem, ERR_INVALID,
                           "command is a list of strings, each of at most %zu KiB and %zu MiB in all",
                           FRAME_MAX / KIB, COMMAND_MAX_BYTES / MIB);
    if (slice_of(options->folder).len >= PATH_MAX)
        return problem_set(&request->problem, ERR_INVALID, "workdir is too long");
    options->arguments = words.items;
    need(dup2(memory_file(slice_of(input)), STDIN_FILENO) >= 0, "cannot keep the input");
    TRY(read_seconds(request, timeout, &options->timeout_seconds));
    TRY(read_variables(request, env, &settings));
    return live_check_variables(request->grant->registry, request->id, &settings, &options->variables,
                                &request->problem);
}

static result exec_command(struct request *request)
{
    /* With no events to wait for, the alarm is the client's hang-up. */
    struct relay_options options = { .alarm = { STDOUT_FILENO },
                                     .encode = encode_output,
                                     .context = request };
    struct channel session;
    int registry = request->grant->registry;
    TRY(read_command(request, &options));
    TRY(live_connect(registry, request->id, LIVE_SESSION, &session, &request->problem));
    put_head(request, 200, "application/x-ndjson");
    flush(request);
    struct ending ending = session_run_command(&session, &options);
    buf_truncate(&request->out, 0);
    put_output(request, STDOUT_FILENO, 0);
    put_output(request, STDERR_FILENO, 0);
    bool is_lost = !ending.is_complete && !ending.timed_out &&
                   failed(live_explain_end(registry, request->id, &request->problem));
    int status = is_lost ? EXIT_SANDBOX_FAILED : ending.timed_out ? EXIT_TIMED_OUT : ending.status;
    put_line(request, json_pack("{si sb ss*}", "exit_code", status, "timed_out", ending.timed_out, "error",
                                is_lost ? request->problem.text : NULL));
    return finish(request);
}

/* Opens a session for the path that the query names. Clients' libraries write a space there as "+". */
static result open_file(struct request *request, struct channel *session, slice *path)
{
    CLEANUP(buf_free) struct buf decoded = { 0 };
    char *query = process_copy(request->query);
    for (char *plus = query; (plus = strchr(plus, '+'));)
        *plus = ' ';
    if (slice_starts(request->query, S("path=")) && !strchr(query, '&'))
        TRY(percent_decode(slice_of(query + strlen("path=")), &decoded));
    *path = process_slice(buf_slice(&decoded));
    if (path->len == 0 || memchr(path->ptr, '\0', path->len))
        return problem_set(&request->problem, ERR_INVALID, "the query is ?path= and a path in the sandbox");
    return live_connect(request->grant->registry, request->id, LIVE_SESSION, session, &request->problem);
}

static result put_file(struct request *request)
{
    struct channel session;
    slice path;
    TRY(open_file(request, &session, &path));
    channel_put(&session, FRAME_PUT, path, S(""));
    file_copy_send_bytes(&session, request->body);
    TRY(copy_await_result(&session, &request->problem));
    return answer(request, 200, json_pack("{sI}", "size", (json_int_t)request->body.len));
}

/* The bytes go to the client and touch no file of the host's. An answer that is cut short lacks its last
 * chunk. */
static result get_file(struct request *request)
{
    struct channel session;
    struct frame frame;
    struct archive_entry entry;
    slice path;
    TRY(open_file(request, &session, &path));
    channel_put(&session, FRAME_GET, path, S(""));
    channel_flush(&session);
    result found = copy_await_result(&session, &request->problem);
    TRY(found.code == ERR_INVALID ? FAIL(ERR_MISSING) : found);
    if (!channel_await(&session, &frame) || frame.kind != FRAME_ENTRY ||
        !frame_pull(&frame, &entry, sizeof entry) || entry.kind != ARCHIVE_FILE)
        return problem_set(&request->problem, ERR_INVALID,
                           "that is not a file; pack a folder with tar first");
    put_head(request, 200, "application/octet-stream");
    while (channel_await(&session, &frame) && frame.kind == FRAME_DATA) {
        put_body(request, frame.body);
        flush(request);
    }
    return frame.kind == FRAME_END && !failed(copy_await_result(&session, &request->problem))
               ? finish(request)
               : OK;
}

static const struct route {
    const char *method, *path;
    result (*run)(struct request *request); /* a failure has not answered yet */
} routes[] = {
    { "GET", "/v1/openapi.json", get_openapi },          { "GET", "/v1/choices", get_choices },
    { "GET", "/v1/sandboxes", list_sandboxes },          { "POST", "/v1/sandboxes", create_sandbox },
    { "GET", "/v1/sandboxes/{id}", get_sandbox },        { "DELETE", "/v1/sandboxes/{id}", stop_sandbox },
    { "POST", "/v1/sandboxes/{id}/exec", exec_command }, { "GET", "/v1/sandboxes/{id}/files", get_file },
    { "PUT", "/v1/sandboxes/{id}/files", put_file },
};

static bool path_matches(slice pattern, slice path, const char **id)
{
    for (*id = NULL; pattern.len > 0 || path.len > 0;) {
        slice wanted = slice_split(&pattern, '/'), part = slice_split(&path, '/');
        if (slice_equal(wanted, S("{id}")) && part.len > 0)
            *id = process_copy(part);
        else if (!slice_equal(wanted, part))
            return false;
    }
    return true;
}

static result dispatch(struct request *request, slice path)
{
    bool is_known = false;
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (!path_matches(slice_of(route->path), path, &request->id))
            continue;
        is_known = true;
        if (strcmp(route->method, request->call->method) != 0)
            continue;
        request->description = request->id ? live_find(request->grant->registry, request->id) : NULL;
        if (request->id && !api_owns(request->grant, request->description))
            return refuse(request, 404, S("there is no such sandbox"));
        return route->run(request);
    }
    return refuse(request, is_known ? 405 : 404, S("there is no such operation; see /v1/openapi.json"));
}

void api_answer(const struct api_grant *grant, const struct api_call *call, slice body)
{
    struct request request = { grant, call, slice_of(call->target), body, .problem = { "out of memory" } };
    result outcome = dispatch(&request, slice_split(&request.query, '?'));
    int status = outcome.code == ERR_INVALID ? 400 : outcome.code == ERR_MISSING ? 404 : 500;
    if (failed(outcome))
        need_ok(refuse(&request, status, slice_of(request.problem.text)));
    json_decref(request.description);
    json_decref(request.members);
    buf_free(&request.out);
}

void api_refuse_busy(const struct api_call *call)
{
    need_ok(refuse(&(struct request){ .call = call }, 429, S("too many requests are under way")));
}
