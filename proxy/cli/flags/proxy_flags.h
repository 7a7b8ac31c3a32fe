/* The flags of every command that starts a proxy. */
#pragma once
#include "proxy/cli/flags/config.h"
#include "proxy/server/server.h"

/* clang-format off */
#define PROXY_FLAGS \
    CONFIG_FLAG, \
    { "policy", "FILE|DIR", "A task's policy, or a folder of them", true }, \
    { "allow", "RULE", "A policy from the command line: pypi.org, preset:npm", true }, \
    { "baseline", "FILE", "A policy for every task: deny rules, patterns, limits, minimum isolation" }, \
    { "state", "DIR", "Where the CA and the keys are kept (default: ~/.local/state/bailiff)" }, \
    { "log", "FILE", "The audit log, appended to" }, \
    { "upstream-ca", "FILE", "Roots to trust beside the system's", true }, \
    { "ca-cert", "FILE", "Your own CA's certificate, in place of the one that Bailiff makes" }, \
    { "ca-key", "FILE", "Its key" }, \
    { "dns", "ADDR[:PORT]", "The DNS server to ask (default: resolv.conf)" }, \
    { "upstream-proxy", "URL", "Go out through this proxy: http://user:password@host:port" }, \
    { "upstream-bypass", "LIST", "Names and ranges to reach without it: corp.example,10.0.0.0/8", true }, \
    { "upstream-target", "WHAT", "What to ask that proxy for: address (the default), name or unresolved" }, \
    { "injection-classifier", "URL", "Also post tool results and untrusted text to this classifier" }, \
    { "notify", "URL", "Post each call that waits for approval to this Slack or Teams webhook" }, \
    { "workers", "N", "Threads that serve traffic" }, \
    { "max-connections", "N", "Clients served at once (default: 20000, as far as descriptors allow)" }, \
    { "head-timeout", "SECONDS", "For a client's handshake or request headers (default: 30)" }, \
    { "connect-timeout", "SECONDS", "For an origin's connection and handshake (default: 30)" }, \
    { "idle-timeout", "SECONDS", "For a connection with no traffic (default: 900)" }
/* clang-format on */

/* Fills `settings` from those flags, and creates the state folder. The strings live in `args`. */
MUST_USE result proxy_flags_read(struct args *args, struct server_settings *settings,
                                 struct problem *problem);

/* Leaves `*number` as it is if the flag was not given. */
MUST_USE result flag_number(const struct args *args, const char *name, uint64_t most, uint64_t *number,
                            struct problem *problem);

/* `text` is the value of the flag `name`. A default port of 0 means that one must be written. */
MUST_USE result flag_endpoint(const char *name, const char *text, uint16_t default_port, struct endpoint *out,
                              struct problem *problem);
