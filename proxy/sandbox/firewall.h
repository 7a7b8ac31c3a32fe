/* The default-deny nftables table of the calling process's network namespace. */
#pragma once

#define FIREWALL_MODULES "nft_log nfnetlink_log nft_reject_inet" /* data/image.sh names them too */

enum firewall_kind {
    FIREWALL_OWN, /* for programs in this namespace */
    FIREWALL_TAP, /* for a virtual machine behind a tap */
};

/* Returns a netlink socket, which does not block, for the first bytes of each packet that is refused; or -1,
 * with errno and no rule in place. The rules outlast the socket. */
int firewall_start(enum firewall_kind kind);
