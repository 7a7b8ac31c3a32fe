/* What a call and a server share. A call lives on its client's worker and a server on the first, so each
 * tells the other through jobs. */
#pragma once
#include "proxy/pep/mcp/envelope.h"
#include "proxy/tools/launch.h"
#include "proxy/tools/stdio/stdio.h"
#include "rules/policy.h"

#define STDIO_ID_BYTES 48
#define STDIO_JUNK_SHOWN 120

struct stdio_call;

/* From a server to a call: a message, the call's end, or both. */
struct delivery {
    struct job job;
    struct stdio_call *call;
    struct list node;
    struct buf text; /* charged to the task */
    bool is_last;
    bool is_failure; /* `text` is then Bailiff's own account of it */
};

/* One HTTP request: a POST of one message, or a GET that listens. */
struct stdio_call {
    atomic_size_t holders;

    /* These do not change once it is submitted. */
    struct worker *worker;
    struct task *task;
    char server_name[SERVER_NAME_MAX_LEN + 1];
    struct buf body;
    struct envelope message;
    bool is_listener, takes_events;

    /* Its client's worker's. */
    struct side side;
    struct http_decision *http; /* NULL once the side is released */
    struct job turn;
    struct list inbox;
    struct buf unsent;
    enum {
        CALL_READING,
        CALL_WAITING,
        CALL_STREAMING,
        CALL_ENDING,
    } stage;
    bool is_submitted;

    /* The first worker's. */
    struct job submission, withdrawal;
    struct stdio_server *server; /* while it is in one of that server's lists */
    struct list node;
    char sent_id[STDIO_ID_BYTES]; /* empty until it is sent */
    struct delivery last;         /* so that ending it needs no memory */
};

struct stdio_server {
    struct stdio_server *next;
    struct worker *worker;
    struct task *task, *part; /* whose it is, and whose its own traffic is */
    char name[SERVER_NAME_MAX_LEN + 1];
    struct digest version; /* of its definition and the baseline */
    uint64_t serial;       /* of the task's compiled policy that `part` has */
    bool is_retired;       /* it takes no more calls, and is freed once it has stopped */

    /* process.c */
    enum {
        PROCESS_NONE,
        PROCESS_STARTING,
        PROCESS_RUNNING,
        PROCESS_STOPPING,
    } stage;
    struct job started, turn, ended;
    struct launch_streams streams;
    struct link *link;
    size_t searched;               /* bytes of the link's input that hold no line end */
    struct problem ending;         /* written on the main loop, before `ended` is posted */
    bool has_served;               /* some request has got as far as this process */
    bool has_spoken;               /* it has printed a JSON-RPC message */
    char junk[STDIO_JUNK_SHOWN];   /* the start of its last line that was not one, or empty */
    struct deadline first_message; /* runs from each such line, until it has spoken */

    /* session.c */
    struct list waiting, open, listeners; /* of calls */
    struct buf greeting, welcome;         /* the first client's `initialize`, and the answer */
    enum {
        GREETING_NONE,
        GREETING_SENT,
        GREETING_ANSWERED,
        GREETING_DONE, /* notifications/initialized is sent too */
    } handshake;
    struct buf held;  /* its own messages, a line each, while no client can take them */
    uint64_t next_id; /* above each number that this process has been sent as an id */
};

/* ---- call.c, for the first worker ---- */

void stdio_call_release(struct stdio_call *call);

/* Sends it a message that is not its answer. */
MUST_USE result stdio_call_pass(struct stdio_call *call, const struct envelope *message);

/* Each takes the call out of its list, and ends it. With no `answer`, there is none to give. */
void stdio_call_finish(struct stdio_call *call, const struct envelope *answer);
void stdio_call_fail(struct stdio_call *call, const char *cause);

/* ---- servers.c ---- */

/* The call's server, made if need be. */
MUST_USE result stdio_server_find(const struct stdio_call *call, struct stdio_server **out,
                                  struct problem *problem);
void stdio_server_free_if_done(struct stdio_server *server);

/* ---- session.c ---- */

void session_submit(struct job *submission);
void session_withdraw(struct job *withdrawal);
void session_advance(struct stdio_server *server); /* sends what waits, and starts the process for it */
void session_take(struct stdio_server *server, const struct envelope *message);

/* The process is gone. Fails the calls that it has been sent, and with `fails_waiting` the rest. */
void session_reset(struct stdio_server *server, const char *cause, bool fails_waiting);
void session_close(struct stdio_server *server, const char *cause); /* ends every call, listeners too */

/* ---- process.c ---- */

void stdio_process_start(struct stdio_server *server);
void stdio_process_stop(struct stdio_server *server);

/* Queues one message. If that fails, the process is stopped. */
void stdio_process_send(struct stdio_server *server, const struct envelope *message, slice id);
