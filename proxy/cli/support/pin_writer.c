#include "proxy/cli/support/pin_writer.h"

#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "rules/policy.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static result edit(const char *path, const struct tool_pin *pins, size_t count, struct buf *text,
                   struct problem *problem)
{
    if (slice_find_byte(buf_slice(text), '\0') != NOT_FOUND)
        return problem_set(problem, ERR_INVALID, "%s: is in UTF-16; save it as UTF-8, or paste the pins in",
                           path);
    if (failed(policy_edit_pins(text, pins, count)))
        return problem_set(
            problem, ERR_INVALID,
            "%s: tools is written in a way that cannot be added to, as with an alias; paste the pins in",
            path);
    const struct policy *policy = NULL;
    TRY(policy_from_text(path, buf_slice(text), NULL, &policy, problem));
    policy_release(policy);
    return OK;
}

result pins_write(const char *path, const struct tool_pin *pins, size_t count, struct problem *problem)
{
    CLEANUP(buf_free) struct buf text = { 0 }, whole = { 0 };
    char real[PATH_MAX];
    struct stat status;
    if (!realpath(path, real) || stat(real, &status) != 0)
        return system_failed(path, problem);
    TRY(file_read(real, POLICY_MAX_BYTES, &text, problem));
    TRY(buf_put(&whole, slice_take(buf_slice(&text), slice_bom_len(buf_slice(&text)))));
    buf_consume(&text, whole.len);
    TRY(edit(path, pins, count, &text, problem));
    TRY(buf_put(&whole, buf_slice(&text)));
    TRY(file_replace(real, buf_slice(&whole), status.st_mode & ACCESSPERMS, problem));
    return geteuid() != 0 || chown(real, status.st_uid, status.st_gid) == 0 ? OK
                                                                            : system_failed(path, problem);
}
