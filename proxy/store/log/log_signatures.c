#include "proxy/store/log/log_signatures.h"

#include "base/encoding.h"
#include "proxy/audit/line_writer.h"
#include "proxy/store/file.h"

#include <dirent.h>
#include <stdio.h>

#define KEY_FILE_MAX_BYTES (64 * KIB)

void log_signatures_free(struct log_signatures *signatures)
{
    arena_free(&signatures->arena);
    buf_free(&signatures->approvers);
}

static result trust_file(struct log_signatures *signatures, const char *path, struct problem *problem)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    struct approver approver = { arena_text(&signatures->arena, slice_of(basename(path))) };
    struct problem cause = { "out of memory" };
    TRY(file_read(path, KEY_FILE_MAX_BYTES, &text, problem));
    if (!approver.name || failed(approver_read(buf_slice(&text), &signatures->arena, &approver, &cause)))
        return problem_set(problem, ERR_INVALID, "%s: %s", path, cause.text);
    return buf_put(&signatures->approvers, slice_at(&approver, sizeof approver));
}

static bool is_key_name(slice name)
{
    return slice_ends(name, S(".pub")) || slice_ends(name, S(".pem")) || slice_ends(name, S(".passkey"));
}

result log_signatures_trust(struct log_signatures *signatures, const char *path, struct problem *problem)
{
    DIR *folder = opendir(path);
    if (!folder)
        return trust_file(signatures, path, problem);
    size_t before = signatures->approvers.len;
    result outcome = OK;
    for (const struct dirent *entry; !failed(outcome) && (entry = readdir(folder));) {
        if (!is_key_name(slice_of(entry->d_name)))
            continue;
        const char *file = arena_format(&signatures->arena, "%s/%s", path, entry->d_name);
        outcome = file ? trust_file(signatures, file, problem) : FAIL(ERR_MEMORY);
    }
    closedir(folder);
    if (!failed(outcome) && signatures->approvers.len == before)
        return problem_set(problem, ERR_INVALID, "%s: holds no *.pub, *.pem or *.passkey", path);
    return outcome;
}

/* Only keys of the line's name count, so that one approver's signature cannot pass for another's. There may
 * be several, since a key can be replaced. ERR_MISSING if there is none. */
static result verify(const struct log_signatures *signatures, const struct event_approval *approval)
{
    struct approver *all = (void *)signatures->approvers.ptr;
    struct digest digest;
    TRY(hex_read(approval->digest, digest.bytes, sizeof digest.bytes));
    result outcome = FAIL(ERR_MISSING);
    for (size_t i = 0; i < signatures->approvers.len / sizeof *all && failed(outcome); i++) {
        struct signed_by by;
        if (slice_equal(slice_of(all[i].name), approval->approver))
            outcome =
                approvers_verify(&(struct approvers){ &all[i], 1 }, &digest, approval->signature, &by, NULL);
    }
    return outcome;
}

result log_signatures_check(struct log_signatures *signatures, slice line, struct line_place place,
                            struct breach *breach)
{
    /* Far quicker than parsing. A forger could spell the key with an escape. */
    if (!slice_contains(line, S("\"approval\"")) && !slice_contains(line, S("\\u")))
        return OK;
    if (!signatures->scratch &&
        !(signatures->scratch = ARENA_NEW(&signatures->arena, struct parsed_event, 1)))
        return FAIL(ERR_MEMORY);
    const struct event_approval *approval = &signatures->scratch->event.approval;
    if (failed(event_parse(line, signatures->scratch)) ||
        (approval->approver.len == 0 && approval->answer.len == 0))
        return OK;
    signatures->seen++;
    if (signatures->approvers.len == 0)
        return OK;
    result outcome = verify(signatures, approval);
    if (!failed(outcome)) {
        signatures->verified++;
        return OK;
    }
    uint8_t name[NAME_MAX + sizeof "…"] = "";
    line_writer_text(&(struct line_writer){ name, name + sizeof name - 1, NAME_MAX }, approval->approver);
    bool is_unknown = outcome.code == ERR_MISSING;
    return breach_set(breach, is_unknown ? "unknown_approver" : "signature", place,
                      is_unknown ? "this line is signed by %s, and no --approver has that name"
                                 : "the key in %s did not make this line's signature of its digest",
                      (const char *)name);
}
