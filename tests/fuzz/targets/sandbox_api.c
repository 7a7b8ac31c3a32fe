/* A request to the API of `sandbox serve`: a method, a target and a body. A mock stands for the launcher, and
 * the registry holds two sandboxes that have ended. The answer is one whole response in JSON. A new sandbox
 * gets only what the operator granted, and another server's is neither shown nor removed. */
#include "proxy/cli/sandbox/sandbox_api.h"

#include "proxy/cli/sandbox/sandbox_command.h"
#include "proxy/sandbox/common/process_arena.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/store/file.h"
#include "proxy/wire/http1.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define OURS "000000000000000a"
#define THEIRS "000000000000000b"
#define TIMEOUT_SECONDS 60
#define DESCRIPTORS_MAX 128

static bool was_created;

__typeof__(sandbox_create) __wrap_sandbox_create;
int __wrap_sandbox_create(struct args *args, const struct creation *creation, json_t **description)
{
    uint64_t seconds = 0;
    CHECK(!creation->folder || strcmp(creation->folder, "/granted/folder") == 0);
    CHECK(slice_starts(slice_of(args_value(args, "policy")), S("/granted/")) && !args_at(args, "policy", 1));
    CHECK_OK(slice_to_number(slice_of(args_value(args, "timeout")), &seconds));
    CHECK(seconds > 0 && seconds <= TIMEOUT_SECONDS && !args_at(args, "timeout", 1));
    for (size_t i = 0; args_at(args, "env", i); i++) /* a bare name would take the host's value */
        CHECK(strchr(args_at(args, "env", i), '='));
    was_created = true;
    *description = json_incref(creation->details);
    return 0;
}

static void check_response(slice response)
{
    struct http1_reader *reader;
    struct flow_event event;
    int status = 0;
    BYTES body = { 0 };
    CHECK_OK(http1_reader_new(false, &reader));
    http1_reader_expect(reader, S("GET"));
    do {
        CHECK_OK(http1_read(reader, &response, &event, &(struct problem){ "" }));
        CHECK(event.kind != FLOW_NONE);
        status = event.head ? event.head->status : status;
        CHECK_OK(buf_put(&body, event.data));
        http_head_free(event.head);
    } while (event.kind != FLOW_END);
    http1_reader_free(reader);
    json_auto_t *value = json_loadb((const char *)body.ptr, body.len, JSON_ALLOW_NUL, NULL);
    CHECK(response.len == 0 && json_is_object(value) && status < 500 && (status == 201) == was_created);
    CHECK((status >= 400) == json_is_string(json_object_get(value, "error")));
    CHECK(json_integer_value(json_object_get(value, "owner")) != 2);
}

static void call_api(int registry, const struct api_call *call, slice body)
{
    static char *operands[] = { NULL };
    struct args args = { .operands = operands };
    json_auto_t *policies = json_pack("{ss ss}", "a", "/granted/a", "b", "/granted/b");
    json_auto_t *folders = json_pack("{ss}", "work", "/granted/folder");
    CHECK_OK(args_add(&args, "timeout", process_format("%d", TIMEOUT_SECONDS)));
    api_answer(&(struct api_grant){ &args, policies, folders, registry, 1, memory_file(S("")), 1 }, call,
               body);
    arena_free(&args.arena);
}

static int open_registry(void)
{
    static const char *path;
    path = path ? path : temporary_path("sandboxes");
    mkdir(path, 0700);
    int registry = tree_open(AT_FDCWD, path);
    CHECK(tree_has(registry, OURS ".json") ||
          tree_write(registry, OURS ".json", S("{\"owner\":1,\"policy\":\"a\",\"ended\":\"idle\"}")));
    CHECK(tree_has(registry, THEIRS ".json") ||
          tree_write(registry, THEIRS ".json", S("{\"owner\":2,\"policy\":\"a\",\"ended\":\"idle\"}")));
    return registry;
}

static void try_request(slice input)
{
    int registry = open_registry();
    int standard_input = standard_replace(STDIN_FILENO, S(""));
    int standard_output = standard_replace(STDOUT_FILENO, S(""));
    struct api_call call = { .version = HTTP_1_1 };
    snprintf(call.method, sizeof call.method, "%s", process_copy(slice_split(&input, ' ')));
    snprintf(call.target, sizeof call.target, "%s", process_copy(slice_split(&input, '\n')));
    was_created = false;
    call_api(registry, &call, input);
    size_t len = (size_t)lseek(STDOUT_FILENO, 0, SEEK_CUR);
    char *response = process_alloc(len + 1, 1);
    CHECK_NUMBER(pread(STDOUT_FILENO, response, len, 0), len);
    CHECK(dup2(standard_input, STDIN_FILENO) >= 0 && dup2(standard_output, STDOUT_FILENO) >= 0);
    check_response(slice_at(response, len));
    CHECK(tree_has(registry, THEIRS ".json"));
}

/* A request has a process of its own, and leaves its descriptors for the exit to close. */
static void run(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct pollfd before[DESCRIPTORS_MAX];
    for (int i = 0; i < DESCRIPTORS_MAX; i++)
        before[i] = (struct pollfd){ i };
    CHECK(poll(before, DESCRIPTORS_MAX, 0) >= 0);
    process_swap_arena(&arena);
    try_request(input);
    process_swap_arena(&arena);
    for (int i = 0; i < DESCRIPTORS_MAX; i++)
        if (before[i].revents & POLLNVAL)
            close(i);
}

static void sow(void)
{
    seed(S("GET /v1/choices"));
    seed(S("GET /v1/sandboxes?a"));
    seed(S("GET /v1/sandboxes/" OURS));
    seed(S("DELETE /v1/sandboxes/" OURS));
    seed(S("DELETE /v1/sandboxes/" THEIRS));
    seed(S("POST /v1/sandboxes\n{\"policy\":\"a\",\"folder\":\"work\",\"env\":{\"A\":\"b\"},\"review\":true,"
           "\"idle_seconds\":5,\"timeout_seconds\":600}"));
    seed(S("POST /v1/sandboxes\n{\"policy\":\"/etc\",\"other\":1}"));
    seed(S("POST /v1/sandboxes/" OURS "/exec\n{\"command\":[\"a\",\"\\u00e9\"],\"env\":{\"A\":\"b\"},"
           "\"workdir\":\"c\",\"stdin\":\"d\",\"timeout_seconds\":1}"));
    seed(S("PUT /v1/sandboxes/" OURS "/files?path=a+b%2Fc\ncontent"));
    seed(S("GET /v1/sandboxes/" OURS "/files?path=%00"));
}

TARGET(sandbox_api)
