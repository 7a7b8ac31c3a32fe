#include "base/encoding.h"
#include "proxy/audit/line_writer.h"
#include "proxy/cli/flags/config.h"
#include "proxy/cli/output/call_view.h"
#include "proxy/cli/support/audit_export.h"
#include "proxy/store/clock.h"
#include "proxy/store/file.h"
#include "proxy/store/log/log_verify.h"
#include "proxy/store/log/signed_calls.h"
#include "proxy/store/state.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

#define TIME_SIZE 32

static const char *time_text(uint64_t unix_ms, char out[TIME_SIZE])
{
    struct line_writer writer = { (uint8_t *)out, (uint8_t *)out + TIME_SIZE - 1 };
    line_writer_timestamp(&writer, unix_ms);
    *writer.at = '\0';
    return out;
}

static void print_signed(const struct verifier_totals *totals)
{
    char from[TIME_SIZE], until[TIME_SIZE];
    printf("signed: %" PRIu64 " lines, from %s to %s by the key holder's clock\n", totals->signed_lines,
           time_text(totals->signed_from_ms, from), time_text(totals->signed_until_ms, until));
    if (totals->unsigned_lines > 0)
        printf("not signed, and so not proven: %" PRIu64 " lines\n", totals->unsigned_lines);
    if (totals->open_chains > 0)
        printf("with no closing checkpoint: %" PRIu64
               " of the processes; still running, killed, or cut off\n",
               totals->open_chains);
}

static void print_json(const struct verifier_totals *totals, const struct log_signatures *signatures,
                       const struct breach *breach)
{
    json_auto_t *json =
        json_pack("{sb sI sI sI}", "intact", !breach, "lines", (json_int_t)totals->lines, "chains",
                  (json_int_t)totals->chains, "torn_lines", (json_int_t)totals->torn_lines);
    char from[TIME_SIZE], until[TIME_SIZE];
    if (totals->signed_lines > 0)
        json_object_update_new(json,
                               json_pack("{sI sI sI ss ss}", "signed_lines", (json_int_t)totals->signed_lines,
                                         "unsigned_lines", (json_int_t)totals->unsigned_lines, "open_chains",
                                         (json_int_t)totals->open_chains, "signed_from",
                                         time_text(totals->signed_from_ms, from), "signed_until",
                                         time_text(totals->signed_until_ms, until)));
    if (signatures->seen > 0) {
        json_object_set_new(json, "signatures", json_integer((json_int_t)signatures->seen));
        json_object_set_new(json, "signatures_verified", json_integer((json_int_t)signatures->verified));
    }
    if (breach) {
        json_object_set_new(json, "problem", json_string(breach->kind));
        json_object_set_new(json, "message", json_string(breach->text));
    }
    if (breach && breach->place.file) {
        json_object_set_new(json, "file", json_string(breach->place.file));
        json_object_set_new(json, "line", json_integer((json_int_t)breach->place.line));
    }
    json_dumpf(json, stdout, 0);
    putchar('\n');
}

static void print_text(const struct verifier_totals *totals, const struct log_signatures *signatures,
                       const struct breach *breach)
{
    if (!breach) {
        printf("intact: %" PRIu64 " lines from %" PRIu64 " process%s\n", totals->lines, totals->chains,
               totals->chains == 1 ? "" : "es");
        if (totals->torn_lines > 0)
            printf("passed over: %" PRIu64 " torn, as a crash leaves a last line\n", totals->torn_lines);
        if (totals->signed_lines > 0)
            print_signed(totals);
        if (signatures->verified > 0)
            printf("approvers' signatures: %" PRIu64 " verified\n", signatures->verified);
        else if (signatures->seen > 0)
            printf("approvers' signatures: %" PRIu64 " not checked; give their public keys with --approver\n",
                   signatures->seen);
        return;
    }
    if (breach->place.file)
        printf("%s:%" PRIu64 ": ", breach->place.file, breach->place.line);
    puts(breach->text);
    if (slice_starts(slice_of(breach->kind), S("cut_")))
        fputs("bailiff: if the rest is in other files, name them too; --excerpt checks a part alone\n",
              stderr);
    if (slice_equal(slice_of(breach->kind), S("unsigned")) && breach->place.file)
        fputs("bailiff: --allow-unsigned counts such lines, and checks the rest\n", stderr);
    if (slice_equal(slice_of(breach->kind), S("open")))
        fputs("bailiff: the lines that are here are intact; for a running proxy's log, pass --allow-open\n",
              stderr);
}

static result read_public_keys(struct args *args, struct verifier_keys *keys, struct problem *problem)
{
    while (args_at(args, "public-key", keys->public_count))
        keys->public_count++;
    struct public_key *public = ARENA_NEW(&args->arena, struct public_key, keys->public_count + 1);
    keys->public = public;
    for (size_t i = 0; public && i < keys->public_count; i++) {
        CLEANUP(buf_free) struct buf text = { 0 };
        const char *path = args_at(args, "public-key", i);
        TRY(file_read(path, 64 * KIB, &text, problem));
        if (failed(public_key_read(buf_slice(&text), &public[i], NULL)))
            return problem_set(problem, ERR_INVALID, "%s: not an Ed25519 public key in PEM, as audit.pub is",
                               path);
    }
    if ((keys->allows_unsigned || args_has(args, "allow-open")) && keys->public_count == 0)
        return problem_set(problem, ERR_INVALID, "--allow-unsigned and --allow-open go with --public-key");
    return public ? OK : FAIL(ERR_MEMORY);
}

static int verify(struct args *args)
{
    if (args->operand_count == 1)
        return complain("audit verify needs a log to read, such as ~/.local/state/bailiff/audit.log, or - "
                        "for standard input");
    struct problem problem = { "out of memory" };
    struct verifier_totals totals = { 0 };
    struct breach breach = { 0 };
    CLEANUP(log_signatures_free) struct log_signatures signatures = { 0 };
    struct verifier_keys keys = { .allows_unsigned = args_has(args, "allow-unsigned"),
                                  .now_ms = (uint64_t)steady_to_unix_ms(steady_clock_ms()) };
    keys.allows_open = keys.allows_unsigned || args_has(args, "allow-open") || args_has(args, "excerpt");
    const char *state = NULL;
    result outcome = read_public_keys(args, &keys, &problem);
    if (!failed(outcome) && (keys.public_count == 0 || args_has(args, "state")))
        outcome = state_locate(args_value(args, "state"), &args->arena, &state, &problem);
    for (size_t i = 0; !failed(outcome) && args_at(args, "approver", i); i++)
        outcome = log_signatures_trust(&signatures, args_at(args, "approver", i), &problem);
    if (!failed(outcome))
        outcome = log_verify(state, keys, args->operands + 1, args->operand_count - 1,
                             args_has(args, "excerpt"), &signatures, &totals, &breach, &problem);
    if (failed(outcome) && outcome.code != ERR_DENIED)
        return complain("%s", problem.text);
    if (!failed(outcome) && totals.lines == 0)
        return complain("there is no line to verify");
    (args_has(args, "json") ? print_json : print_text)(&totals, &signatures,
                                                       failed(outcome) ? &breach : NULL);
    return failed(outcome) ? EXIT_DENIED : EXIT_DONE;
}

static result print_call(struct args *args, const struct digest *digest, struct problem *problem)
{
    CLEANUP(buf_free) struct buf text = { 0 }, body = { 0 }, view = { 0 };
    const char *state;
    TRY(state_locate(args_value(args, "state"), &args->arena, &state, problem));
    TRY(signed_calls_find(state, digest, &text, &body, problem));
    const struct buf *shown = args_has(args, "json") ? &text : &view;
    if (shown == &view) {
        const struct value *call = NULL;
        TRY(value_parse(buf_slice(&text), &args->arena, &call, problem));
        TRY(call_show_content(call, buf_slice(&body), &view));
    }
    return fwrite(shown->ptr, shown->len, 1, stdout) == 1 && fflush(stdout) == 0 ? OK : FAIL(ERR_SYSTEM);
}

static int show_call(struct args *args)
{
    struct digest digest;
    if (args->operand_count != 2 ||
        failed(hex_read(slice_of(args->operands[1]), digest.bytes, sizeof digest.bytes)))
        return complain("audit call needs the 64 hex digits of a line's bailiff.approval.digest");
    struct problem problem = { "out of memory, or the output cannot be written" };
    result outcome = print_call(args, &digest, &problem);
    if (!failed(outcome))
        return EXIT_DONE;
    complain("%s", problem.text);
    return outcome.code == ERR_DENIED || outcome.code == ERR_MISSING ? EXIT_DENIED : EXIT_USAGE;
}

/* Whoever passes one of these expects a check, which only 'verify' makes. A --config file serves every verb.
 */
static const char *verifying_flag(const struct args *args)
{
    static const char *const names[] = { "public-key", "approver", "allow-open", "allow-unsigned",
                                         "excerpt" };
    for (size_t i = 0; i < COUNT_OF(names) && !args_has(args, "config"); i++)
        if (args_has(args, names[i]))
            return names[i];
    return NULL;
}

static int run(struct args *args)
{
    const char *verb = args->operand_count > 0 ? args->operands[0] : "";
    if (strcmp(verb, "verify") != 0 && verifying_flag(args))
        return complain("only 'audit verify' takes --%s", verifying_flag(args));
    if (strcmp(verb, "call") == 0)
        return show_call(args);
    if (strcmp(verb, "verify") == 0)
        return verify(args);
    if (strcmp(verb, "export") == 0)
        return audit_export(args);
    return complain("usage: bailiff audit verify LOG..., audit export LOG..., or audit call DIGEST");
}

const struct command command_audit = {
    .name = "audit",
    .summary = "Verify an audit log, or export it to a collector",
    .usage = "verify [flags] LOG... | export [flags] LOG... | call [flags] DIGEST",
    .details =
        "'verify' follows the hash chain, and names the first line that was changed, removed or reordered, "
        "or\n"
        "says that the tail was cut. Give the current file and as many of the rotated ones before it as you\n"
        "keep, in any order, gzipped or not. Exits 0 if the log is intact, and 1 if it is not.\n"
        "With --public-key it checks the signed checkpoints, and needs no state folder.\n"
        "'export' writes events to stdout, or to the collector at --to: syslog+tls://HOST, a URL that ends "
        "in\n"
        "/_bulk (Elasticsearch) or /services/collector (Splunk), an OTLP endpoint, or any webhook.\n"
        "'call' shows what an approver signed, if the state folder's copy still has that digest. With\n"
        "--json it prints the exact bytes.",
    .example = "bailiff audit verify --state /var/lib/bailiff /var/log/bailiff/audit.log*",
    .flags =
        (const struct flag[]){
            CONFIG_FLAG,
            { "state", "DIR", "The state folder of the proxy that wrote the log" },
            { "public-key", "FILE", "Check the signed checkpoints with this copy of audit.pub", true },
            { "allow-open", NULL, "Accept a log with no signed end, as a running proxy's has none" },
            { "allow-unsigned", NULL, "Also accept lines that no checkpoint proves, as a crash leaves" },
            { "approver", "FILE", "Check signatures with this public key or passkey, or a folder of them",
              true },
            { "excerpt", NULL, "Let the lines start and end anywhere, as in an old file" },
            { "json", NULL, "Print the result as JSON" },
            AUDIT_EXPORT_FLAGS,
            { 0 } },
    .run = run,
};
