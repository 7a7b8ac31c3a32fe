/* Runs the proxy's scanner on files, folders and stdin. Each thread takes the next file, and prints only once
 * all earlier files are done, so the output is the same as from one thread. */
#include "dlp/scan.h"
#include "proxy/audit/line_writer.h"
#include "proxy/cli/command.h"
#include "proxy/cli/support/file_walk.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/spool_file.h"
#include "rules/policy.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define READ_BYTES (128 * KIB)
#define KEPT_BYTES (256 * KIB) /* of input already scanned, kept for computing a finding's line number */
#define DEFAULT_DECODED_BYTES (512 * MIB)

enum {
    DECODED_PER_BYTE = 16,
    PROGRESS_MS = 100,
};

/* The current input. Lines are counted up to `counted`, an offset within `recent`. */
struct source {
    const char *path;
    struct buf recent;
    uint64_t recent_offset;
    size_t counted;
    uint64_t line;
};

/* The fields that are not atomic change only on the thread whose turn it is to print. */
struct scan_run {
    const struct patterns *patterns;
    uint64_t decoded_limit; /* 0 to go by each file's size */
    const char *spool_folder;
    struct file_walk *walk;
    bool is_json, is_ignore_list, has_ignorable, has_progress, is_progress_shown, has_failed;
    uint64_t progress_due;
    _Atomic uint64_t files, bytes;
    uint64_t findings, alerts, unscannable; /* alerts are among the findings */
    struct buf refusals;                    /* the JSON list of what could not be scanned */
};

struct scan_thread {
    struct scan_run *run;
    size_t index;
    pthread_t thread;
    struct scanner *scanner;
    struct source source;
};

struct text {
    char bytes[2 * PATH_MAX];
};

/* A file name may hold a secret, or terminal control characters. */
static struct text printable(struct scan_thread *self, const char *name)
{
    uint8_t masked[PATH_MAX];
    size_t len = size_min(strlen(name), sizeof masked);
    memcpy(masked, name, len);
    scanner_mask(self->scanner, self->run->patterns, masked, len, NULL);
    struct text text;
    uint8_t *start = (uint8_t *)text.bytes;
    struct line_writer writer = { start, start + sizeof text.bytes - 1, PATH_MAX, self->run->is_json };
    line_writer_text(&writer, slice_at(masked, len));
    *writer.at = '\0';
    return text;
}

static void progress_clear(struct scan_run *scan_run)
{
    if (scan_run->is_progress_shown)
        fputs("\r\033[K", stderr);
    scan_run->is_progress_shown = false;
}

static void start_printing(struct scan_thread *self)
{
    file_walk_await_turn(self->run->walk, self->index);
    progress_clear(self->run);
}

static void progress_show(struct scan_thread *self)
{
    struct scan_run *scan_run = self->run;
    struct timespec now;
    if (!scan_run->has_progress || !file_walk_has_turn(scan_run->walk, self->index) ||
        clock_gettime(CLOCK_MONOTONIC, &now) != 0)
        return;
    uint64_t now_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    if (now_ms < scan_run->progress_due)
        return;
    scan_run->progress_due = now_ms + PROGRESS_MS;
    fprintf(stderr, "\rScanning: %" PRIu64 " files, %.1f MB, %" PRIu64 " found\033[K", scan_run->files,
            (double)scan_run->bytes / 1e6, scan_run->findings);
    scan_run->is_progress_shown = true;
}

static uint64_t count_lines(slice text)
{
    uint64_t count = 0;
    for (size_t at; (at = slice_find_byte(text, '\n')) != NOT_FOUND; count++)
        text = slice_skip(text, at + 1);
    return count;
}

/* 0 for an offset that is too far behind, such as the start of a large archive. */
static uint64_t line_at(struct source *source, uint64_t offset)
{
    if (offset < source->recent_offset || offset - source->recent_offset > source->recent.len)
        return offset == 0;
    size_t at = offset - source->recent_offset;
    slice recent = buf_slice(&source->recent);
    source->line += count_lines(slice_skip(slice_take(recent, at), source->counted));
    source->line -= count_lines(slice_skip(slice_take(recent, source->counted), at));
    source->counted = at;
    return source->line;
}

static void forget_old_input(struct source *source)
{
    if (source->recent.len < 4 * KEPT_BYTES)
        return;
    size_t old = source->recent.len - KEPT_BYTES;
    line_at(source, source->recent_offset + old);
    buf_consume(&source->recent, old);
    source->recent_offset += old;
    source->counted = 0;
}

static void print_json(struct scan_thread *self, const struct finding *finding, uint64_t line)
{
    printf("%s{\"pattern\":\"%s\"", self->run->findings > 0 ? "," : "",
           printable(self, finding->pattern).bytes);
    printf(",\"path\":\"%s\",\"offset\":%" PRIu64, printable(self, self->source.path).bytes, finding->offset);
    if (line > 0)
        printf(",\"line\":%" PRIu64, line);
    printf(",\"layers\":[");
    for (size_t i = 0; i < finding->layer_count; i++)
        printf("%s\"%s\"", i > 0 ? "," : "", finding->layers[i]);
    printf("]");
    if (finding->member[0])
        printf(",\"member\":\"%s\"", printable(self, finding->member).bytes);
    if (finding->name)
        printf(",\"name\":\"%s\"", printable(self, finding->name).bytes);
    printf(",\"action\":\"%s\"", dlp_action_names[finding->action]);
    printf(",\"fingerprint\":\"%s\"}", finding->fingerprint);
}

/* In an ignore list, the usual line is a YAML comment. No entry can excuse a canary or a credential. */
static void print_plain(struct scan_thread *self, const struct finding *finding, uint64_t line)
{
    self->run->has_ignorable |= finding->kind == FINDING_PATTERN;
    if (self->run->is_ignore_list && finding->kind == FINDING_PATTERN)
        printf("    - \"%s\"  # ", finding->fingerprint);
    else if (self->run->is_ignore_list)
        printf("    # ");
    printf("%s:%s%" PRIu64 ": ", printable(self, self->source.path).bytes, line > 0 ? "" : "byte ",
           line > 0 ? line : finding->offset);
    printf("%s", printable(self, finding->pattern).bytes);
    if (finding->name)
        printf(" (%s)", printable(self, finding->name).bytes);
    if (finding->member[0])
        printf(" in %s", printable(self, finding->member).bytes);
    for (size_t i = 0; i < finding->layer_count; i++)
        printf("%s%s", i > 0 ? " > " : " under ", finding->layers[i]);
    if (finding->action != DLP_DENY)
        printf(", action %s", dlp_action_names[finding->action]);
    if (!self->run->is_ignore_list)
        printf(", fingerprint %s", finding->fingerprint);
    putchar('\n');
}

static void report(const struct finding *finding, void *context)
{
    struct scan_thread *self = context;
    start_printing(self);
    (self->run->is_json ? print_json : print_plain)(self, finding, line_at(&self->source, finding->offset));
    self->run->findings++;
    self->run->alerts += finding->action == DLP_ALERT;
}

static void report_failure(struct scan_thread *self, const char *path, const char *cause)
{
    start_printing(self);
    complain("%s: %s", printable(self, path).bytes, cause);
    self->run->has_failed = true;
}

static result report_unscannable(struct scan_thread *self, const char *cause)
{
    struct text path = printable(self, self->source.path);
    start_printing(self);
    const char *comma = self->run->unscannable++ > 0 ? "," : "";
    if (self->run->is_json)
        return buf_format(&self->run->refusals, "%s{\"path\":\"%s\",\"cause\":\"%s\"}", comma, path.bytes,
                          printable(self, cause).bytes);
    printf("%s%s: unscannable: %s\n", self->run->is_ignore_list ? "    # " : "", path.bytes, cause);
    return OK;
}

static result feed_all(struct scan_thread *self, struct scan *scan, int descriptor)
{
    struct buf *recent = &self->source.recent;
    for (ssize_t got = 1; got > 0;) {
        forget_old_input(&self->source);
        TRY(buf_reserve(recent, READ_BYTES));
        got = TEMP_FAILURE_RETRY(read(descriptor, buf_end(recent), READ_BYTES));
        if (got < 0) {
            report_failure(self, self->source.path, strerror(errno));
            return OK;
        }
        slice part = slice_at(buf_end(recent), (size_t)got);
        buf_commit(recent, part.len);
        self->run->bytes += part.len;
        TRY(got > 0 ? scan_feed(scan, part, NULL) : scan_finish(scan, NULL));
        for (progress_show(self); scan_is_pending(scan); progress_show(self))
            TRY(scan_resume(scan, NULL));
    }
    return OK;
}

static void scan_input(struct scan_thread *self, const char *path, int descriptor)
{
    struct stat status;
    uint64_t size = fstat(descriptor, &status) == 0 ? (uint64_t)status.st_size : 0;
    uint64_t by_size = size_max(DEFAULT_DECODED_BYTES, DECODED_PER_BYTE * size);
    struct file_spooler spooler = file_spooler_make(self->run->spool_folder, NULL);
    struct scan_options options = {
        .patterns = self->run->patterns,
        .mode = SCAN_SURVEY,
        .decoded_limit = self->run->decoded_limit ? self->run->decoded_limit : by_size,
        .spooler = &spooler.spooler,
        .report = report,
        .context = self,
    };
    buf_truncate(&self->source.recent, 0);
    self->source = (struct source){ .path = path, .recent = self->source.recent, .line = 1 };
    self->run->files++;

    struct scan *scan = NULL;
    result outcome = scan_new(self->scanner, &options, &scan);
    if (!failed(outcome))
        outcome = feed_all(self, scan, descriptor);
    if (outcome.code == ERR_UNSCANNABLE)
        outcome = report_unscannable(self, scan_cause(scan));
    if (failed(outcome) && outcome.code != ERR_SECRET)
        report_failure(self, path, error_text(outcome.code));
    scan_free(scan);
}

static void scan_file(struct scan_thread *self, const struct walked_file *file)
{
    if (file->error != 0) {
        report_failure(self, file->path, strerror(file->error));
        return;
    }
    if (!file->is_regular) /* an earlier operand may name the same pipe */
        file_walk_await_turn(self->run->walk, self->index);
    if (strcmp(file->path, "-") == 0) {
        scan_input(self, "stdin", STDIN_FILENO);
        return;
    }
    CLEANUP(descriptor_close) int descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (descriptor < 0)
        report_failure(self, file->path, strerror(errno));
    else
        scan_input(self, file->path, descriptor);
}

static void *scan_files(void *context)
{
    struct scan_thread *self = context;
    if (failed(scanner_new(&self->scanner)))
        return NULL;
    for (struct walked_file file; file_walk_next(self->run->walk, self->index, &file);)
        scan_file(self, &file);
    scanner_free(self->scanner);
    buf_wipe(&self->source.recent);
    return self;
}

/* Returns false if no thread had the memory to start. */
static bool scan_on_all_cores(struct scan_run *scan_run)
{
    cpu_set_t cores;
    size_t wanted = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
    struct scan_thread threads[FILE_WALK_MAX_THREADS] = { { .run = scan_run } };
    size_t count = 1;
    for (; count < size_min(wanted, COUNT_OF(threads)); count++) {
        threads[count] = (struct scan_thread){ .run = scan_run, .index = count };
        if (pthread_create(&threads[count].thread, NULL, scan_files, &threads[count]) != 0)
            break;
    }
    bool is_done = scan_files(&threads[0]) != NULL;
    while (--count > 0) {
        void *outcome = NULL;
        is_done |= pthread_join(threads[count].thread, &outcome) == 0 && outcome;
    }
    return is_done;
}

static int scan_all(struct scan_run *scan_run, struct args *args)
{
    if (scan_run->is_json)
        printf("{\"findings\":[");
    if (scan_run->is_ignore_list)
        printf("dlp:\n  ignore:\n");
    if (args->operand_count == 0 && isatty(STDIN_FILENO))
        fputs("Reading stdin; end it with Ctrl-D.\n", stderr);
    if (!scan_on_all_cores(scan_run))
        return complain("%s", error_text(ERR_MEMORY));
    progress_clear(scan_run);
    if (scan_run->is_json)
        printf("],\"unscannable\":[%.*s],\"files\":%" PRIu64 ",\"bytes\":%" PRIu64 "}\n",
               SLICE_ARGS(buf_slice(&scan_run->refusals)), scan_run->files, scan_run->bytes);
    if (scan_run->is_ignore_list && !scan_run->has_ignorable)
        printf("    []\n");
    if (fflush(stdout) != 0 || ferror(stdout))
        return complain("cannot write the results: %s", strerror(errno));
    if (!scan_run->is_json && isatty(STDERR_FILENO))
        fprintf(stderr, "Scanned %" PRIu64 " file%s, %.1f MB: %" PRIu64 " found, %" PRIu64 " unscannable.\n",
                scan_run->files, scan_run->files == 1 ? "" : "s", (double)scan_run->bytes / 1e6,
                scan_run->findings, scan_run->unscannable);
    if (scan_run->has_failed)
        return EXIT_USAGE;
    return scan_run->findings > scan_run->alerts || scan_run->unscannable > 0 ? EXIT_DENIED : EXIT_DONE;
}

/* Leaves `*out` NULL if neither a policy nor a baseline is given. */
static result load_compiled_policy(const struct args *args, struct compiled_policy **out,
                                   struct problem *problem)
{
    const char *policy = args_value(args, "policy"), *baseline_path = args_value(args, "baseline");
    struct compiled_policy_options options = { .secrets_optional = true };
    struct baseline *baseline = NULL;
    if (!policy && !baseline_path)
        return OK;
    if (baseline_path)
        TRY(baseline_load(baseline_path, &options, &baseline, problem));
    options.baseline = baseline;
    result loaded = policy ? compiled_policy_load(policy, &options, out, problem)
                           : compiled_policy_from_rules(NULL, 0, &options, out, problem);
    baseline_free(baseline);
    return loaded;
}

static int run(struct args *args)
{
    struct compiled_policy *compiled = NULL;
    struct problem problem = { 0 };
    if (args_has(args, "json") && args_has(args, "ignore-list"))
        return complain("give --json or --ignore-list, not both");
    if (failed(load_compiled_policy(args, &compiled, &problem)))
        return complain("%s", problem.text);
    const char *folder = getenv("TMPDIR");
    struct scan_run scan_run = {
        .patterns = compiled ? compiled->patterns : patterns_builtin(),
        .decoded_limit = compiled ? size_max(1, compiled->policy->limits[LIMIT_DECODED_BYTES].value) : 0,
        .spool_folder = folder && *folder ? folder : "/tmp",
        .is_json = args_has(args, "json"),
        .is_ignore_list = args_has(args, "ignore-list"),
    };
    /* Progress would overwrite the one line of JSON on a terminal. */
    scan_run.has_progress = isatty(STDERR_FILENO) && !(scan_run.is_json && isatty(STDOUT_FILENO));
    bool is_ready =
        scan_run.patterns && !failed(file_walk_new(args->operands, args->operand_count, &scan_run.walk));
    int status = is_ready ? scan_all(&scan_run, args) : complain("%s", error_text(ERR_MEMORY));
    file_walk_free(scan_run.walk);
    buf_free(&scan_run.refusals);
    compiled_policy_release(compiled);
    return status;
}

const struct command command_scan = {
    .name = "scan",
    .summary = "Look for secrets in files, folders or stdin, as the proxy would",
    .usage = "[flags] [FILE|FOLDER|-]...",
    .details =
        "Prints each finding's place, pattern, layers and fingerprint, never the secret. Archives and\n"
        "encodings are opened. Links inside a folder are not followed. Exits 1 if anything was found or\n"
        "could not be scanned, and 2 if a file could not be read. A finding whose action is alert is\n"
        "printed, and does not change the exit status.",
    .example = "git diff --cached | bailiff scan\n  bailiff scan --policy task.yaml --json dist/\n"
               "  git pack-objects --all --stdout </dev/null | bailiff scan --ignore-list",
    .flags =
        (const struct flag[]){
            { "policy", "FILE", "Also use this policy's patterns, actions, canaries, ignore list and limit" },
            { "baseline", "FILE", "And this baseline's" },
            { "json", NULL, "Print one JSON object" },
            { "ignore-list", NULL, "Print the findings as a policy's dlp.ignore, to review and paste" },
            { 0 },
        },
    .run = run,
};
