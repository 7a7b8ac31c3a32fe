/* Secrets as everyday tools print them. */
#include "dlp/layers/deflate.h"
#include "dlp/view/view.h"
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

#define ZLIB_CONST
#include <zlib.h>

static void put_each(slice in, const char *format, struct buf *out)
{
    for (size_t i = 0; i < in.len; i++)
        CHECK_OK(buf_format(out, format, in.ptr[i]));
}

static void put_dump(slice in, const char *address, size_t group, const char *column, struct buf *out)
{
    for (size_t at = 0; at < in.len; at += 16) {
        slice row = slice_take(slice_skip(in, at), 16);
        char text[17] = "";
        CHECK_OK(buf_format(out, address, at));
        for (size_t i = 0; i < row.len; i++) {
            CHECK_OK(buf_format(out, i % group ? "%02x" : " %02x", row.ptr[i]));
            text[i] = row.ptr[i] < ' ' || row.ptr[i] > '~' ? '.' : (char)row.ptr[i];
        }
        CHECK_OK(buf_format(out, column, text));
    }
}

/* `margin` may hold a %d for the line's number. */
static void put_lines(slice text, const char *margin, const char *end, struct buf *out)
{
    for (int number = 1; text.len > 0; number++) {
        CHECK_OK(buf_format(out, margin, number));
        CHECK_OK(buf_put(out, slice_split(&text, '\n')));
        CHECK_OK(buf_put(out, slice_of(end)));
    }
}

static void put_base64(slice in, const char *margin, const char *end, struct buf *out)
{
    CLEANUP(buf_free) struct buf lines = { 0 };
    for (; in.len > 0; in = slice_skip(in, 57)) {
        wrap_base64(slice_take(in, 57), &lines);
        CHECK_OK(buf_put_byte(&lines, '\n'));
    }
    put_lines(buf_slice(&lines), margin, end, out);
}

static void put_quoted(slice in, struct buf *out)
{
    for (size_t i = 0, start = out->len; i < in.len; i++) {
        if (out->len - start > 72) {
            CHECK_OK(buf_put(out, S("=\r\n")));
            start = out->len;
        }
        CHECK_OK(buf_format(out, ascii_is_alnum(in.ptr[i]) || in.ptr[i] == ' ' ? "%c" : "=%02X", in.ptr[i]));
    }
}

enum style {
    EACH,
    DUMP,
    BASE64,
    QUOTED
};

static const struct form {
    enum style style;
    const char *first, *second;
    size_t group;
} forms[] = {
    { EACH, "%02x:" },
    { EACH, "%02X-" },
    { EACH, "0x%02x, " },
    { EACH, "\\%03o" },
    { EACH, "%d," },
    { EACH, "%d, " },
    { EACH, "    %d,\n" },
    { EACH, "&#%d;" },
    { EACH, "&#x%02x;" },
    { DUMP, "%08zx:", "  %s\n", 2 },
    { DUMP, "%08zx ", "  |%s|\r\n", 1 },
    { DUMP, "%07zo", "\n", 1 },
    { BASE64, "+", "\n" },
    { BASE64, "# ", "\n" },
    { BASE64, "%6d\t", "\n" },
    { BASE64, "  \"", "\",\n" },
    { BASE64, "", "\\\n" },
    { BASE64, "", "&#13;\n" },
    { QUOTED },
};

static void put_form(const struct form *form, slice in, struct buf *out)
{
    if (form->style == EACH)
        put_each(in, form->first, out);
    else if (form->style == DUMP)
        put_dump(in, form->first, form->group, form->second, out);
    else if (form->style == BASE64)
        put_base64(in, form->first, form->second, out);
    else
        put_quoted(in, out);
}

static void put_setting(const char *kind, struct buf *out)
{
    put_prose(1 + check_random(400), out);
    CHECK_OK(buf_format(out, "%*sKEY=", (int)check_random(60), ""));
    if (kind)
        sample_make(kind, out);
    CHECK_OK(buf_put(out, S("\n")));
    put_prose(60, out);
}

static void check_found(slice body, const char *kind)
{
    CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, body, (size_t)8 << check_random(12));
    CHECK_NUMBER(trial.code, kind ? ERR_SECRET : ERR_NONE);
    if (kind)
        CHECK_TEXT(slice_of(trial.finding.pattern), kind);
    else
        CHECK_SLICE(buf_slice(&trial.released), body);
}

static void check_masked(slice body, struct buf *out)
{
    CLEANUP(trial_free) struct trial trial = trial_run(REDACT, body, 500);
    CHECK_NUMBER(trial.code, ERR_NONE);
    CHECK_NUMBER(trial.released.len, body.len);
    check_found(buf_slice(&trial.released), NULL);
    CHECK_OK(buf_put(out, buf_slice(&trial.released)));
}

TEST(dumps_margins_and_markup_hide_nothing)
{
    for (size_t round = 0; round < 16 * COUNT_OF(forms); round++) {
        size_t row = round % COUNT_OF(forms), variant = round / COUNT_OF(forms) % 8;
        const char *kind = variant & 1 ? "aws-access-key-id" : NULL;
        CLEANUP(buf_free) struct buf text = { 0 }, body = { 0 }, masked = { 0 };
        check_case("row %zu, variant %zu", row, variant);
        put_setting(kind, &text);
        if (variant & 2 &&
            !(forms[row].style == EACH && forms[row].first[0] == '&')) /* those are characters */
            rewrap(wrap_gzip, &text);
        put_form(&forms[row], buf_slice(&text), &body);
        if (variant & 4)
            rewrap(wrap_json, &body);
        check_found(buf_slice(&body), kind);
        if (!(variant & 2))
            check_masked(buf_slice(&body), &masked);
    }
}

TEST(no_byte_of_such_a_secret_is_released_even_as_the_end_of_a_message)
{
    for (size_t round = 0; round < 8 * COUNT_OF(forms); round++) {
        const struct form *form = &forms[round % COUNT_OF(forms)];
        CLEANUP(buf_free) struct buf text = { 0 }, before = { 0 }, body = { 0 };
        check_case("round %zu", round);
        put_prose(600, &text);
        CHECK_OK(buf_format(&text, "%*s", (int)check_random(60), ""));
        put_form(form, buf_slice(&text), &before);
        sample_make("aws-access-key-id", &text);
        put_form(form, buf_slice(&text), &body);
        CLEANUP(trial_free) struct trial pieces = trial_run(PLAIN, buf_slice(&body), 1 + check_random(30));
        CLEANUP(trial_free) struct trial message = trial_cut(PLAIN, buf_slice(&body), body.len, true);
        CHECK_NUMBER(pieces.code, ERR_SECRET);
        CHECK_NUMBER(message.code, ERR_SECRET);
        CHECK(pieces.released.len < before.len && message.released.len < before.len);
    }
}

TEST(a_private_key_is_found_and_masked_whole_behind_any_margin)
{
    static const char *const margins[] = {
        "%6d\t", "%6d→", "id_rsa:%d:", "-", "+", "> ", "// ", "<p>", "2026-01-02T03:04:05.%07dZ "
    };
    for (size_t round = 0; round < 4 * COUNT_OF(margins); round++) {
        CLEANUP(buf_free) struct buf key = { 0 }, body = { 0 }, masked = { 0 };
        check_case("round %zu", round);
        sample_fill("-----BEGIN PRIVATE KEY-----\nMII{alnum:61}\n{alnum:64}\n{alnum:64}\n", &key);
        slice last = slice_take(slice_skip(buf_slice(&key), key.len - 30), 20);
        put_lines(buf_slice(&key), margins[round / 4], "\n", &body);
        if (round & 1)
            put_lines(S("AQAB\n-----END PRIVATE KEY-----"), margins[round / 4], "\n", &body);
        if (round & 2)
            rewrap(wrap_json, &body);
        check_found(buf_slice(&body), "private-key");
        check_masked(buf_slice(&body), &masked);
        CHECK(!slice_contains(buf_slice(&masked), last));
    }
}

TEST(what_stands_beside_a_key_spoils_no_edge)
{
    static const char *const rows[][2] = {
        { "\x1b[01;31m\x1b[K", "\x1b[m" }, { "\\u001b[32m", "" }, { "A=1\\0", "\\0" }, { "\n\x14", "R\3abc" },
        { "\4\1alice", "prod\1" },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        check_case("row %zu", i);
        CHECK_OK(buf_put(&body, slice_of(rows[i][0])));
        sample_make("aws-access-key-id", &body);
        CHECK_OK(buf_put(&body, slice_of(rows[i][1])));
        check_found(buf_slice(&body), "aws-access-key-id");
    }
}

TEST(binary_data_after_a_key_is_noticed_though_a_step_ends_before_it)
{
    for (size_t before = STEP_BYTES - 40; before <= STEP_BYTES; before++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        check_case("%zu bytes before", before);
        put_copies(S(" "), before, &body);
        sample_make("aws-access-key-id", &body);
        CHECK_OK(buf_put(&body, S("R\3")));
        put_copies(S(" "), STEP_BYTES, &body);
        CLEANUP(trial_free) struct trial trial = trial_in_blocks(PLAIN, buf_slice(&body), SIZE_MAX);
        CHECK_NUMBER(trial.code, ERR_SECRET);
    }
}

TEST(encoded_values_on_consecutive_lines_are_read_apart)
{
    wrapper *const wraps[] = { wrap_base64_url, wrap_hex };
    for (int round = 0; round < 64; round++) {
        CLEANUP(buf_free) struct buf key = { 0 }, body = { 0 };
        check_case("round %d", round);
        sample_fill(round & 2 ? "k=" : "", &key);
        sample_make("aws-access-key-id", &key);
        const slice values[] = { slice_take(S("theAdministratorOfThisCluster"), 20 + round / 8),
                                 buf_slice(&key), S("ANOTHERvalueThatIsLong") };
        for (size_t i = 0; i < COUNT_OF(values); i++) {
            wraps[round & 1](values[i], &body);
            CHECK_OK(buf_put(&body, round & 4 ? S("\r\n") : S("\n")));
        }
        check_found(buf_slice(&body), "aws-access-key-id");
    }
}

TEST(a_first_escape_far_into_compressed_base64_is_read_through)
{
    static const char *const escapes[] = { "\\/",     "\\\\\\/", "%2F",     "%252f",
                                           "\\u002F", "&#47;",   "/\u200b", "/\\n" };
    for (size_t round = 0; round < 2 * COUNT_OF(escapes); round++) {
        CLEANUP(buf_free) struct buf body = { 0 }, broken = { 0 };
        const char *kind = round % 2 ? "github-token" : NULL;
        check_case("round %zu", round);
        sample_fill("{hex:80000}\n", &body);
        put_setting(kind, &body);
        rewrap(round % 4 == 1 ? wrap_bzip2 : wrap_gzip, &body);
        rewrap(wrap_base64, &body);
        size_t at = 45000 + slice_find_byte(slice_skip(buf_slice(&body), 45000), '/');
        CHECK_OK(buf_format(&broken, "%.*s%s", (int)at, body.ptr, escapes[round / 2]));
        CHECK_OK(buf_put(&broken, slice_skip(buf_slice(&body), at + 1)));
        check_found(buf_slice(&broken), kind);
    }
}

TEST(honest_text_that_looks_like_layers_passes)
{
    static const char *const units[] = { "x^2 + y^2 = z^2; \x1f\x8b\x08\1 ", "3x^2+{digit:1}x^3-",
                                         "&amp;amp;amp;amp;amp;amp;amp;amp;amp;amp; ",
                                         "=3D3D3D3D3D3D3D3D3D3D3D " };
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        check_case("row %zu", i);
        while (body.len < (i < 2 ? MIB : KIB))
            sample_fill(units[i], &body);
        CLEANUP(trial_free) struct trial trial = trial_even(PLAIN, buf_slice(&body), 64 * KIB);
        CHECK_NUMBER(trial.code, ERR_NONE);
    }
}

TEST(no_start_that_zlib_reads_is_taken_for_a_false_one)
{
    for (int round = 0; round < 20000; round++) {
        uint8_t head[DEFLATE_HEAD_BYTES], out[16];
        for (size_t i = 0; i < sizeof head; i++)
            head[i] = check_random(256);
        z_stream stream = {
            .next_in = head, .avail_in = sizeof head, .next_out = out, .avail_out = sizeof out
        };
        CHECK_NUMBER(inflateInit2(&stream, -MAX_WBITS), Z_OK);
        int status = inflate(&stream, Z_NO_FLUSH);
        inflateEnd(&stream);
        CHECK(deflate_may_start(slice_at(head, sizeof head)) || status == Z_DATA_ERROR);
    }
}
