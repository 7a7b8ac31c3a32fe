/* Prints a run's changes for `bailiff changes list` and `show`. Control characters in the task's file names
 * and content are escaped. */
#pragma once
#include "proxy/sandbox/writeback/record.h"

/* A run may have several records, each opened by a process of its own. So their JSON is gathered in a file.
 */
struct change_list_options {
    bool as_json, with_diffs;
    bool shows_all; /* no folder is shortened to one line, and every diff is printed */
    int json_file;
    struct records others; /* runs to list after it; their records need not be open */
};

void change_list_print(const struct record *record, const struct change_list_options *options);
void change_list_finish(const struct change_list_options *options); /* after the run's last record */
