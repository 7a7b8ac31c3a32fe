/* The guest agent's channel is its standard input. As a virtual machine's init, it gets CHANNEL=serial|vsock,
 * and optionally NETWORK=1 and AS_ROOT=1, from the kernel's command line. */
#include "proxy/sandbox/guest/agent.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

static void receive_job(struct agent *agent)
{
    for (struct frame frame; channel_await(&agent->channel, &frame);) {
        if (frame.kind == FRAME_SHARE) {
            copy_receive(agent, &frame);
        } else if (frame.kind == FRAME_FORWARD) {
            struct forwards *forwards = &agent->forwards;
            if (!forwards->items)
                forwards->items = process_alloc(FORWARDS_MAX, sizeof *forwards->items);
            forwards->count += frame_pull(&frame, &forwards->items[forwards->count], sizeof *forwards->items);
        } else if (frame.kind == FRAME_START && frame_pull(&frame, &agent->start, sizeof agent->start)) {
            agent->folder = process_format("%.*s", SLICE_ARGS(frame.body));
            return;
        } else {
            strings_push(&agent->variables, process_copy(frame.body));
        }
    }
    _exit(EXIT_SANDBOX_FAILED);
}

int main(void)
{
    const char *transport = getenv("CHANNEL");
    struct agent agent = { .is_machine = transport != NULL, .packet_log = -1 };
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_DUMPABLE, 0); /* the command may have the same user */
    umask(022);
    if (agent.is_machine)
        machine_boot(&agent, transport, getenv("NETWORK") != NULL, getenv("AS_ROOT") != NULL);
    else
        channel_open(&agent.channel, STDIN_FILENO);
    channel_put(&agent.channel, FRAME_HELLO, S(""), S(""));
    channel_flush(&agent.channel);

    agent.mux = (struct mux){ &agent.channel, agent_open_stream, &agent, agent_adopt_socket };
    agent.channel.takes_sockets = !agent.is_machine;
    receive_job(&agent);
    if (agent.is_machine)
        machine_seal(&agent);
    if (agent.is_machine && getenv("NETWORK"))
        machine_start_forwarder(&agent);
    if (statx(AT_FDCWD, "/", AT_NO_AUTOMOUNT, STATX_TYPE, &(struct statx){ 0 }) != 0 &&
        access(GUEST_SHIM, F_OK) == 0)
        strings_push(&agent.variables, "LD_PRELOAD=" GUEST_SHIM);
    int status = agent_serve(&agent);
    channel_put(&agent.channel, FRAME_EXIT, VALUE_SLICE(status), S(""));
    copies_return(&agent);
    channel_flush(&agent.channel);

    /* A virtual machine that stopped now could lose unsent bytes, so wait for the launcher to end it. */
    for (struct frame frame; channel_await(&agent.channel, &frame);)
        continue;
    return 0;
}
