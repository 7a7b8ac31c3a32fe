/* `audit export`: from its flags to the exporter. */
#pragma once
#include "proxy/cli/support/standalone.h"

/* clang-format off */
#define AUDIT_EXPORT_FLAGS \
    { "format", "NAME", "export: ecs (the default), ocsf or otlp", .key = "export-format" }, \
    { "to", "URL", "export: the collector (default: standard output)", .key = "export-to" }, \
    { "follow", NULL, "export: keep sending as the log grows, through rotation and outages" }, \
    { "alerts", NULL, "export: only alerts" }, \
    { "cursor", "FILE", "export: where to keep the position (with --follow: in the state folder)" }, \
    { "token-file", "FILE", "export: the collector's token; or set BAILIFF_EXPORT_TOKEN" }, \
    { "header", "'NAME: VALUE'", "export: one more HTTP header", true, "export-header" }, \
    { "rejected", "FILE", "export: put events that the collector rejects here, and go on" }, \
    STANDALONE_FLAGS
/* clang-format on */

int audit_export(struct args *args); /* returns the exit status */
