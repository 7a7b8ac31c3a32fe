/* The guest agent: a small static program that is the first process of every sandbox. It takes its files
 * from the launcher, runs commands, relays their input and output, and sends back what they changed. */
#pragma once
#include "proxy/sandbox/common/mux.h"
#include "proxy/sandbox/network/forwarder.h"

struct agent {
    struct channel channel;
    struct mux mux;
    bool is_machine;
    bool is_session; /* this is a child of the agent, whose channel is one stream */
    int scratch;     /* a virtual machine's scratch disk */
    int packet_log;  /* or -1 */

    struct strings arguments, variables;
    const char *folder;
    struct frame_start start;
    struct forwards forwards;
    struct copy *copies;      /* the shares whose changes are written back */
    struct strings read_only; /* a machine's mounts stay writable until all mount points are made */
};

/* boot.c. As a virtual machine's init: returns in a child, with the root mounted and the channel open. */
void machine_boot(struct agent *agent, const char *transport, bool has_network, bool as_root);
void machine_seal(struct agent *agent); /* just before the command starts */
void machine_start_forwarder(const struct agent *agent);
int machine_open_stream(enum machine_stream which);

/* served.c */
struct overlay {
    int top;          /* what the task sees */
    int upper, lower; /* -1 for a copy, which has only a top */
};

struct overlay served_mount(const struct agent *agent, unsigned index, int folder); /* an empty one */
bool overlay_may_differ(const struct overlay *overlay, const char *path); /* from the lower folder */

/* copies.c */
void copy_receive(struct agent *agent, struct frame *frame);
void copies_return(struct agent *agent);

/* command.c. Returns the command's status. The agent itself returns once no other process is left; a session
 * reports the status and exits. */
int command_run_and_wait(struct agent *agent, const struct frame_command *job);
void agent_end_processes(struct agent *agent);
bool agent_forward_packets(struct agent *agent); /* false if there were none */

/* session.c. Does what the launcher asks, until a command has ended or it says to stop. Returns the status.
 */
int agent_serve(struct agent *agent);
void agent_adopt_socket(void *context, int socket);
void agent_open_stream(void *context, uint32_t id, uint16_t port); /* for the mux, with the agent */
