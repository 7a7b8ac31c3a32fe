#include "tests/unit/dlp/trial.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"

struct memory_spool {
    struct spool spool;
    struct buf bytes;
};

static result spool_append(struct spool *spool, slice bytes)
{
    TRY(buf_put(&((struct memory_spool *)spool)->bytes, bytes));
    spool->size += bytes.len;
    return OK;
}

static result spool_read(struct spool *spool, uint64_t offset, uint8_t *out, size_t len)
{
    CHECK(offset + len <= spool->size);
    memcpy(out, ((struct memory_spool *)spool)->bytes.ptr + offset, len);
    return OK;
}

static void spool_close(struct spool *spool)
{
    buf_free(&((struct memory_spool *)spool)->bytes);
    memory_free(spool);
}

static result spool_open(struct spooler *spooler, struct spool **out)
{
    (void)spooler;
    struct memory_spool *self = NEW(struct memory_spool);
    if (!self)
        return FAIL(ERR_MEMORY);
    self->spool = (struct spool){ 0, spool_append, spool_read, spool_close };
    *out = &self->spool;
    return OK;
}

struct spooler *trial_spooler(void)
{
    static struct spooler spooler = { spool_open };
    return &spooler;
}

struct scanner *trial_scanner(void)
{
    static struct scanner *scanner;
    if (!scanner)
        CHECK_OK(scanner_new(&scanner));
    return scanner;
}

struct run {
    struct trial trial;
    struct scan *scan;
    struct quota own_quota, *quota;
    result outcome;
};

static void start(struct run *run, struct scan_options options, bool reads_as_cut)
{
    *run = (struct run){ .own_quota.limit = 256 * MIB };
    options.patterns = options.patterns ? options.patterns : patterns_builtin();
    options.quota = run->quota = options.quota ? options.quota : &run->own_quota;
    options.spooler = trial_spooler();
    options.reads_as_cut = reads_as_cut;
    run->outcome = scan_new(trial_scanner(), &options, &run->scan);
}

static void drain(struct run *run, result outcome)
{
    for (run->outcome = outcome; !failed(run->outcome);) {
        run->trial.calls++;
        run->trial.most_memory = size_max(run->trial.most_memory, run->quota->used);
        if (!scan_is_pending(run->scan))
            break;
        size_t before = run->trial.released.len;
        run->outcome = scan_resume(run->scan, &run->trial.released);
        CHECK(run->trial.released.len - before <= 256 * KIB);
    }
}

static void feed(struct run *run, slice bytes)
{
    if (!failed(run->outcome))
        drain(run, scan_feed(run->scan, bytes, &run->trial.released));
}

static struct trial finish(struct run *run)
{
    struct trial *trial = &run->trial;
    if (!failed(run->outcome))
        drain(run, scan_finish(run->scan, &trial->released));
    trial->code = run->outcome.code;
    if (!run->scan)
        return *trial;
    const struct finding *findings = NULL;
    uint64_t length = 0;
    trial->finding_count = scan_findings(run->scan, &findings);
    if (trial->finding_count > 0)
        trial->finding = findings[0];
    if (trial->code == ERR_UNSCANNABLE)
        run->outcome = problem_set(&trial->cause, trial->code, "%s", scan_cause(run->scan));
    trial->is_recoded = scan_is_recoded(run->scan, &length);
    CHECK(!trial->is_recoded || trial->code != ERR_NONE || length == trial->released.len);
    scan_free(run->scan);
    CHECK_NUMBER(run->quota->used, 0);
    return *trial;
}

struct trial trial_run(struct scan_options options, slice body, size_t most)
{
    struct run run;
    start(&run, options, true);
    while (body.len > 0 && !failed(run.outcome)) {
        slice part = slice_take(body, 1 + check_random(most));
        feed(&run, part);
        body = slice_skip(body, part.len);
    }
    return finish(&run);
}

static struct trial run_even(struct scan_options options, slice body, size_t size, bool reads_as_cut)
{
    struct run run;
    start(&run, options, reads_as_cut);
    for (; body.len > 0; body = slice_skip(body, size))
        feed(&run, slice_take(body, size));
    return finish(&run);
}

struct trial trial_even(struct scan_options options, slice body, size_t size)
{
    return run_even(options, body, size, true);
}

struct trial trial_in_blocks(struct scan_options options, slice body, size_t size)
{
    return run_even(options, body, size, false);
}

struct trial trial_cut(struct scan_options options, slice body, size_t cut, bool is_boundary)
{
    struct run run;
    start(&run, options, !is_boundary);
    const slice parts[] = { slice_take(body, cut), slice_skip(body, cut) };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        feed(&run, parts[i]);
        if (is_boundary && !failed(run.outcome))
            drain(&run, scan_boundary(run.scan, &run.trial.released));
        if (is_boundary && !failed(run.outcome))
            CHECK_NUMBER(run.trial.released.len, i == 0 ? cut : body.len);
    }
    return finish(&run);
}

struct trial trial_messages(struct scan_options options, const slice *messages, size_t count)
{
    struct run run;
    start(&run, options, false);
    for (size_t i = 0; i <= count; i++) {
        for (slice rest = i > 0 ? messages[i - 1] : S(""); rest.len > 0;) {
            slice part = slice_take(rest, 1 + check_random(64 * KIB));
            feed(&run, part);
            rest = slice_skip(rest, part.len);
        }
        if (!failed(run.outcome))
            drain(&run, scan_boundary(run.scan, &run.trial.released));
    }
    return finish(&run);
}

bool trial_ran_out_of_work(const struct trial *trial)
{
    return strstr(trial->cause.text, "limit on work");
}

void trial_free(struct trial *trial)
{
    buf_free(&trial->released);
}

void rewrap(wrapper *wrap, struct buf *body)
{
    struct buf wrapped = { 0 };
    wrap(buf_slice(body), &wrapped);
    buf_free(body);
    *body = wrapped;
}

void put_copies(slice part, size_t count, struct buf *out)
{
    out->limit = 64 * MIB;
    while (count-- > 0)
        CHECK_OK(buf_put(out, part));
}

void put_token(struct buf *out)
{
    CHECK_OK(buf_put(out, S(" ")));
    sample_make("github-token", out);
    CHECK_OK(buf_put(out, S(" ")));
}

void put_noise(size_t len, struct buf *out)
{
    while (len-- > 0)
        CHECK_OK(buf_put_byte(out, check_random(256)));
}

void put_prose(size_t len, struct buf *out)
{
    for (size_t end = out->len + len; out->len < end;) {
        uint8_t line[] = "the ... of .. is\n";
        for (size_t i = 0; i < sizeof line; i++)
            line[i] = line[i] != '.' ? line[i] : i < 8 ? 'g' + check_random(20) : '0' + check_random(10);
        CHECK_OK(buf_put(out, slice_at(line, sizeof line - 1)));
    }
}

static void put_json_string(slice in, uint64_t unicode_odds, struct buf *out)
{
    CHECK_OK(buf_put(out, S("{\"text\":\"")));
    for (size_t i = 0; i < in.len; i++) {
        uint8_t byte = in.ptr[i];
        if (byte == '\n' || byte == '"' || byte == '\\')
            CHECK_OK(buf_format(out, "\\%c", byte == '\n' ? 'n' : byte));
        else if (byte < ' ' || (byte < 0x80 && unicode_odds && check_random(unicode_odds) == 0))
            CHECK_OK(buf_format(out, "\\u%04x", byte));
        else
            CHECK_OK(buf_put_byte(out, byte));
    }
    CHECK_OK(buf_put(out, S("\"}")));
}

void wrap_json(slice in, struct buf *out)
{
    put_json_string(in, 0, out);
}

void wrap_json_unicode(slice in, struct buf *out)
{
    put_json_string(in, 1 + check_random(30), out);
}

void wrap_form(slice in, struct buf *out)
{
    CHECK_OK(buf_put(out, S("text=")));
    for (size_t i = 0; i < in.len; i++) {
        uint8_t byte = in.ptr[i];
        if (ascii_is_alnum(byte) || byte == '-' || byte == '_' || byte == '.' || byte == ' ')
            CHECK_OK(buf_put_byte(out, byte == ' ' ? '+' : byte));
        else
            CHECK_OK(buf_format(out, "%%%02X", byte));
    }
}

/* Reads UTF-8 of one or three bytes, which is all that the tests' texts hold. */
static void put_utf16(slice in, int first_shift, struct buf *out)
{
    for (size_t i = 0; i < in.len; i++) {
        unsigned unit = in.ptr[i];
        if (unit >= 0xe0) {
            unit = (unit & 15) << 12 | (in.ptr[i + 1] & 63U) << 6 | (in.ptr[i + 2] & 63U);
            i += 2;
        }
        const uint8_t bytes[2] = { (uint8_t)(unit >> first_shift), (uint8_t)(unit >> (8 - first_shift)) };
        CHECK_OK(buf_put(out, slice_at(bytes, 2)));
    }
}

void wrap_utf16le(slice in, struct buf *out)
{
    CHECK_OK(buf_put(out, S("\xff\xfe")));
    put_utf16(in, 0, out);
}

void wrap_utf16be(slice in, struct buf *out)
{
    put_utf16(in, 8, out);
}

void wrap_zero_width(slice in, struct buf *out)
{
    static const char *const marks[] = { "\u200b", "\u200c", "\u200d", "\u2060", "\ufeff" };
    for (uint64_t i = 0, odds = 1 + check_random(10); i < in.len; i++) {
        if (in.ptr[i] < 0x80 && check_random(odds) == 0)
            CHECK_OK(buf_put(out, slice_of(marks[check_random(COUNT_OF(marks))])));
        CHECK_OK(buf_put_byte(out, in.ptr[i]));
    }
}

void wrap_base64_url(slice in, struct buf *out)
{
    size_t start = out->len;
    CHECK_OK(base64_encode(in, out));
    for (size_t i = start; i < out->len; i++)
        out->ptr[i] = out->ptr[i] == '+' ? '-' : out->ptr[i] == '/' ? '_' : out->ptr[i];
    while (slice_ends(buf_slice(out), S("=")))
        buf_truncate(out, out->len - 1);
}

static void put_lines(slice in, size_t width, const char *between, struct buf *out)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    CHECK_OK(base64_encode(in, &text));
    for (slice rest = buf_slice(&text); rest.len > 0; rest = slice_skip(rest, width))
        CHECK_OK(buf_format(out, "%.*s%s", SLICE_ARGS(slice_take(rest, width)), between));
}

void wrap_base64_lines(slice in, struct buf *out)
{
    put_lines(in, 4 + check_random(76), check_random(2) ? "\r\n" : "\n", out);
}

void wrap_base64_indented(slice in, struct buf *out)
{
    put_lines(in, 64, "\n    ", out);
}

void wrap_base64_joined(slice in, struct buf *out)
{
    put_lines(in, 76, " ", out);
}

void wrap_base32_lower(slice in, struct buf *out)
{
    size_t start = out->len;
    wrap_base32(in, out);
    for (size_t i = start; i < out->len; i++)
        out->ptr[i] = ascii_lower(out->ptr[i]);
}
