#include "proxy/sandbox/way.h"

#include <errno.h>
#include <stdio.h>

#define NOTES_MAX 25 /* of each kind */

bool way_may_note(struct way *way, enum note kind)
{
    return way->notes[kind]++ < NOTES_MAX;
}

void way_note_rest(const struct way *way)
{
    for (int kind = 0; kind < NOTE_COUNT; kind++)
        if (way->notes[kind] > NOTES_MAX)
            remark("and %u more %s", way->notes[kind] - NOTES_MAX,
                   (const char *[]){ "not brought back", "settings changed", "changed on both sides" }[kind]);
}

const char *way_shown(const struct way *way)
{
    bool is_work_folder = strcmp(way->share->guest, way->sandbox->plan.folder) == 0;
    return is_work_folder ? path_below(way->path, way->top) : way->path;
}

bool way_leave_out(struct way *way, const char *why)
{
    if (way_may_note(way, NOTE_LEFT_OUT))
        remark("not brought back: %s (%s)", way_shown(way), why);
    return false;
}

bool way_fail(struct way *way)
{
    way->has_failed = true;
    return way_leave_out(way, strerror(errno));
}

void way_locate(struct way *way, const char *path)
{
    snprintf(way->path, sizeof way->path, "%s/%s", strcmp(way->top, "/") == 0 ? "" : way->top, path);
}

/* Removing one name of a file touches the ctime of its others, so from `began` on only the mtime counts. */
bool way_changed_meanwhile(const struct way *way, const struct stat *host)
{
    return !S_ISDIR(host->st_mode) && time_is_after(host->st_ctim, way->sandbox->started) &&
           (time_is_after(way->began, host->st_ctim) || time_is_after(host->st_mtim, way->sandbox->started));
}
