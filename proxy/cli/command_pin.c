#include "base/encoding.h"
#include "dlp/injection.h"
#include "proxy/cli/support/mcp_listing.h"
#include "proxy/cli/support/pin_writer.h"
#include "proxy/cli/support/policy_set.h"
#include "proxy/cli/support/standalone.h"
#include "proxy/pep/mcp/mcp.h"
#include "proxy/store/file.h"
#include "rules/read/reader.h"

#include <stdio.h>
#include <unistd.h>

struct pin {
    const struct value *tool;
    slice name;
    char sha256[2 * sizeof(struct digest) + 1];
    const char *status; /* compared with the policy's pin; NULL if there is no policy */
    bool is_refused;
    const char *injection; /* the rule that its definition meets, or NULL */
};

static result search_definition(const struct value *tool, const char **rule)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    struct scanner *scanner = NULL;
    TRY(value_write_unicode(tool, &text));
    TRY(scanner_new(&scanner));
    *rule = injection_find(scanner, buf_slice(&text)).rule;
    scanner_free(scanner);
    return OK;
}

static result pin_of(const struct value *tool, const struct policy *policy, struct pin *out)
{
    struct digest digest;
    TRY(mcp_tool_digest(tool, &digest));
    *out = (struct pin){ tool, value_string(value_get(tool, S("name"))) };
    hex_write(digest_slice(&digest), out->sha256);
    TRY(search_definition(tool, &out->injection));
    const struct policy_tool *known = policy ? policy_find_tool(policy, out->name) : NULL;
    out->is_refused =
        known && !(known->has_sha256 && slice_equal(digest_slice(&digest), digest_slice(&known->sha256)));
    if (policy)
        out->status = !known              ? "unlisted"
                      : !out->is_refused  ? "pinned"
                      : known->has_sha256 ? "changed"
                                          : "unpinned";
    return OK;
}

/* Writes each line as an ASCII JSON string, so that nothing can be hidden from the reader or escape the
 * comment. */
static result put_comment(const char *label, const struct value *value, struct buf *out)
{
    if (!value)
        return OK;
    TRY(buf_format(out, "  # %s: ", label));
    if (value->kind != VALUE_STRING)
        TRY(value_write(value, out));
    for (slice rest = value_string(value); rest.len > 0;) {
        TRY(value_write_string(slice_split(&rest, '\n'), out));
        TRY(buf_put(out, rest.len ? S("\n  #   ") : S("")));
    }
    return buf_put_byte(out, '\n');
}

static result put_name(slice name, struct buf *out)
{
    bool is_plain = name.len > 0;
    for (size_t i = 0; i < name.len; i++)
        is_plain &= ascii_is_alnum(name.ptr[i]) || (i > 0 && (name.ptr[i] == '_' || name.ptr[i] == '-'));
    return is_plain ? buf_put(out, name) : value_write_string(name, out);
}

static result put_yaml(const struct pin *pin, struct buf *out)
{
    if (pin->injection)
        TRY(buf_format(out, "  # WARNING, injection_suspected (%s): this tool seems to give a model orders\n",
                       pin->injection));
    TRY(put_comment("description", value_get(pin->tool, S("description")), out));
    TRY(put_comment("inputSchema", value_get(pin->tool, S("inputSchema")), out));
    TRY(put_comment("outputSchema", value_get(pin->tool, S("outputSchema")), out));
    TRY(buf_put(out, S("  ")));
    TRY(put_name(pin->name, out));
    return buf_format(out, ": {sha256: %s}%s%s\n", pin->sha256, pin->status ? "  # " : "",
                      pin->status ? pin->status : "");
}

static result put_json(const struct pin *pin, struct buf *out)
{
    TRY(buf_put(out, S("{\"name\":")));
    TRY(value_write_string(pin->name, out));
    TRY(buf_format(out, ",\"sha256\":\"%s\",", pin->sha256));
    if (pin->status)
        TRY(buf_format(out, "\"status\":\"%s\",", pin->status));
    if (pin->injection)
        TRY(buf_format(out, "\"injection_suspected\":\"%s\",", pin->injection));
    TRY(buf_put(out, S("\"definition\":")));
    TRY(value_write(pin->tool, out));
    return buf_put_byte(out, '}');
}

/* A built-in tool that the policy uses is not the server's namesake. */
static bool is_built_in(const struct policy_tool *tool)
{
    return tool && !tool->has_sha256 &&
           (tool->allow_paths.count || tool->allow_binaries.count || tool->reach.count);
}

/* A policy's other tools may be another server's or the operator's own, so only a near miss is named. */
static result name_misspelt(const struct policy *policy, const struct pin *pins, size_t count)
{
    CLEANUP(buf_free) struct buf unlisted = { 0 };
    for (const struct pin *pin = pins; pin < pins + count; pin++)
        if (!policy_find_tool(policy, pin->name)) {
            TRY(put_name(pin->name, &unlisted));
            TRY(buf_put_byte(&unlisted, ' '));
        }
    for (const struct policy_tool *tool = policy->tools; tool < policy->tools + policy->tool_count; tool++) {
        bool is_known = tool->has_sha256 || is_built_in(tool);
        for (const struct pin *pin = pins; pin < pins + count; pin++)
            is_known |= slice_equal(pin->name, slice_of(tool->name));
        slice nearest = is_known ? S("") : nearest_word(slice_of(tool->name), buf_slice(&unlisted));
        if (nearest.len > 0)
            complain("this server has no tool %s; did you mean %.*s?", tool->name, SLICE_ARGS(nearest));
    }
    return OK;
}

/* Adding a tool lets the task call it, so a policy that has chosen among them gets no more unasked. */
static result write_pins(struct args *args, const struct policy *policy, const struct buf *tools,
                         struct problem *problem)
{
    size_t count = tools->len / sizeof(struct value), chosen = 0, left_out = 0, suspects = 0;
    struct pin *pins = ARENA_NEW(&args->arena, struct pin, count);
    struct tool_pin *changes = ARENA_NEW(&args->arena, struct tool_pin, count);
    if (!pins || !changes)
        return FAIL(ERR_MEMORY);
    bool has_chosen = false;
    for (size_t i = 0; i < count; i++) {
        TRY(pin_of((const struct value *)(void *)tools->ptr + i, policy, &pins[i]));
        const struct policy_tool *known = policy_find_tool(policy, pins[i].name);
        has_chosen |= known && !is_built_in(known);
    }
    for (const struct pin *pin = pins; pin < pins + count; pin++) {
        const struct policy_tool *known = policy_find_tool(policy, pin->name);
        if (is_built_in(known) || (!known && has_chosen && !args_has(args, "all")))
            left_out++;
        else if ((!known || pin->is_refused) && pin->injection)
            suspects++;
        else if (!known || pin->is_refused)
            changes[chosen++] = (struct tool_pin){ pin->name, pin->sha256 };
    }
    TRY(chosen > 0 ? pins_write(policy->place.file, changes, chosen, problem) : OK);
    fprintf(stderr, "bailiff: wrote %zu pin%s to %s\n", chosen, chosen == 1 ? "" : "s", policy->place.file);
    if (suspects > 0)
        fprintf(
            stderr,
            "bailiff: wrote no pin for %zu with suspected injection; if it is harmless, paste the pin in\n",
            suspects);
    if (left_out > 0)
        fprintf(
            stderr,
            "bailiff: left out %zu of the server's tools; --all adds those that the policy does not name\n",
            left_out);
    return name_misspelt(policy, pins, count);
}

static result get_tools(struct args *args, const struct policy *policy, struct buf *tools,
                        struct problem *problem)
{
    const char *source = args->operands[0];
    if (policy && policy_find_server(policy, slice_of(source)))
        return mcp_listing_start(args, policy, source, tools, problem);
    result outcome = mcp_listing_get(args, policy, source, tools, problem);
    return outcome.code == ERR_MISSING
               ? problem_set(problem, ERR_MISSING,
                             "%s: no such file, and no such server in the mcp_servers of --policy", source)
               : outcome;
}

static result print_pins(struct args *args, const struct policy *policy, bool *any_refused,
                         struct problem *problem)
{
    CLEANUP(buf_free) struct buf tools = { 0 }, out = { 0 };
    bool is_json = args_has(args, "json");
    TRY(get_tools(args, policy, &tools, problem));
    TRY(buf_put(&out, is_json ? S("{\"tools\":[") : S("tools:\n")));
    for (size_t i = 0; i < tools.len / sizeof(struct value); i++) {
        struct pin pin;
        TRY(pin_of((const struct value *)(void *)tools.ptr + i, policy, &pin));
        TRY(buf_put(&out, i == 0 ? S("") : is_json ? S(",") : S("\n")));
        TRY(is_json ? put_json(&pin, &out) : put_yaml(&pin, &out));
        *any_refused |= pin.is_refused;
    }
    TRY(buf_put(&out, is_json ? S("]}\n") : S("")));
    TRY(descriptor_write(STDOUT_FILENO, buf_slice(&out)));
    return policy && args_has(args, "write") ? write_pins(args, policy, &tools, problem) : OK;
}

static int run(struct args *args)
{
    CLEANUP(policy_set_free) struct policy_set set = { 0 };
    const struct compiled_policy *compiled = NULL;
    struct problem problem = { "" };
    bool any_refused = false;
    if (args->operand_count != 1)
        return complain("name one server's URL, or one of a policy's mcp_servers; see 'bailiff pin --help'");
    if (args_has(args, "write") ? !args_has(args, "policy") : args_has(args, "all"))
        return complain("--write needs --policy, and --all needs --write");
    if (args_has(args, "policy")) {
        policy_set_load(&set, args);
        if (set.faults > 0)
            return EXIT_USAGE;
        if (failed(policy_set_choose(&set, args_value(args, "task"), &compiled, &problem)))
            return complain("%s", problem.text);
    }
    result outcome = print_pins(args, compiled ? compiled->policy : NULL, &any_refused, &problem);
    if (failed(outcome))
        return complain("%s", problem.text[0] ? problem.text : error_text(outcome.code));
    return any_refused && !args_has(args, "write") ? EXIT_DENIED : EXIT_DONE;
}

const struct command command_pin = {
    .name = "pin",
    .summary = "Show an MCP server's tools for review, with the sha256 that pins each",
    .usage = "[flags] URL|FILE|NAME",
    .details =
        "Prints YAML to paste into a policy. A FILE, or - for stdin, holds a saved tools/list result.\n"
        "A NAME is one of the mcp_servers of --policy, and is started in its sandbox.\n"
        "With --policy, exits 1 if one of its tools has changed or has no pin.",
    .example = "bailiff pin https://tools.corp.example/mcp",
    .flags =
        (const struct flag[]){
            CONFIG_FLAG,
            { "header", "'NAME: VALUE'|@FILE", "Send this field, or each line of the file", true },
            { "policy", "FILE|DIR", "Compare with this policy's pins", true },
            { "task", "ID", "Which of several policies to compare with" },
            { "write", NULL, "Write the pins into that policy: of the tools that it names, or else of all" },
            { "all", NULL, "With --write, add the tools that it does not name too" },
            { "baseline", "FILE", "The baseline for a NAME's sandbox and traffic" },
            { "state", "DIR", "Where the CA and the keys are kept (default: ~/.local/state/bailiff)" },
            { "isolation", "KIND", "For a NAME: auto, firecracker, qemu, gvisor or namespace" },
            { "upstream-proxy", "URL", "A NAME's traffic goes out through this proxy" },
            STANDALONE_FLAGS,
            { "json", NULL, "Print the tools as JSON" },
            { 0 },
        },
    .run = run,
};
