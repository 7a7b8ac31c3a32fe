#include "proxy/cli/flags/sandbox_flags.h"
#include "proxy/cli/support/mcp_stdio.h"

static int run(struct args *args)
{
    if (args->operand_count != 1 || !args_has(args, "policy"))
        return complain(
            "name a policy and one of its mcp_servers, as in 'bailiff mcp --policy task.yaml files'");
    return mcp_stdio_serve(args, args->operands[0], false);
}

const struct command command_mcp = {
    .name = "mcp",
    .summary = "Serve one of a policy's MCP servers on stdio, for a desktop client or an editor",
    .usage = "--policy FILE [flags] NAME",
    .details = "The server runs in a sandbox, and the policy checks each message.\n"
               "Exits once stdin has ended and every request is answered.",
    .example = "bailiff mcp --policy task.yaml files",
    .flags =
        (const struct flag[]){
            PROXY_FLAGS,
            { "isolation", "KIND", "auto (the default), firecracker, qemu, gvisor or namespace" },
            IMAGE_FLAGS,
            { 0 },
        },
    .run = run,
};
