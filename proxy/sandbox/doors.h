/* The sockets that the launcher makes inside a sandbox's network namespace, for the proxy to serve from
 * outside. They are the task's only route, and its identity. */
#pragma once

enum door {
    DOOR_PROXY,
    DOOR_HTTP,
    DOOR_TLS,
    DOOR_DNS_UDP,
    DOOR_DNS_TCP,
    DOOR_PACKETS,       /* datagrams from the namespace's firewall, in the form of nfnetlink_log */
    DOOR_GUEST_PACKETS, /* the same from a guest's own firewall */
    DOOR_COUNT,
};

struct doors {
    int at[DOOR_COUNT]; /* all open, or all -1 */
};

void doors_close(struct doors *doors);
