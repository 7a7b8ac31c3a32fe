#include "dlp/places/values.h"

#include "base/encoding.h"
#include "dlp/catalog.h"
#include "dlp/places/names.h"
#include "dlp/places/randomness.h"

enum {
    PASSWORD_BITS = 6,
    TOKEN_BITS = 14,
    UNGUESSABLE_BITS = 28,
    CHOSEN_MIN_BYTES = 12,
    SIGNED_TOKEN_MIN_BYTES = 20, /* of a token with signs beyond base64's, such as Django's key */
    UNGUESSABLE_MIN_BYTES = 20,
    LETTERS_BITS = 15, /* words of other languages look more random than English ones */
    SPACED_BITS = 70,
};

/* Hashes, sealed values, paths and references to a store. */
static const char *const inert_starts[] = {
    "pbkdf2",  "U2FsdGVkX1", "argon2",  "{pbkdf2", "scrypt:", "$2a$",    "$2b$",   "$2y$",      "scram-",
    "{sha",    "{ssha",      "{md5",    "{crypt",  "{bcrypt", "{cipher", "enc[",   "enc(",      "sha1:",
    "sha256:", "sha384-",    "sha512-", "sha256-", "arn:",    "urn:",    "vault:", "projects/", "encrypted:",
    "-----",   "ssh-",       "pk_",     "pk.",     "phc_",    "./",      "../",    "~/",        "/tmp/",
    "/run/",   "/var/",      "/etc/",   "/home/",  "/users/",
};

/* Templates, calls, URLs, regular expressions, escapes and elisions: the first text, and later the second. */
static const char *const inert_parts[][2] = {
    { "${", "}" },      { "#{", "}" }, { "{{", "}}" }, { "$(", ")" },    { "%(", ")s" },   { "<%", "%>" },
    { "%[1]", "" },     { "://", "" }, { "...", "" },  { "***", "" },    { "[a-", "" },    { "[A-", "" },
    { "[0-", "" },      { "[^", "]" }, { "(?:", "" },  { "(?i", "" },    { "\\x", "\\x" }, { "\\u", "" },
    { "\\\\", "\\\\" }, { "!@#", "" }, { "**", "**" }, { "&quot;", "" }, { "&#", ";" },    { "&lt;", "" },
};

/* Read with digits and signs as the letters that they resemble. A real value may start with one of the first
 * PREFIX_WORDS. */
#define PREFIX_WORDS 2
static const char *const made_up_words[] = {
    "password", "secret",   "example", "sample", "dummy",   "fake",       "placeholder",
    "redacted", "changeme", "xxxxx",   "your",   "passwd",  "qwerty",     "asdf",
    "foobar",   "deadbeef", "invalid", "abcdef", "letmein", "loremipsum",
};

bool value_is_reference(slice value)
{
    static const char *const brackets[][2] = { { "${", "}" },  { "$(", ")" }, { "{{", "}}" }, { "%(", ")s" },
                                               { "<%", "%>" }, { "<", ">" },  { "op://", "" } };
    for (size_t i = 0; i < COUNT_OF(brackets); i++)
        if (slice_starts(value, slice_of(brackets[i][0])) && slice_ends(value, slice_of(brackets[i][1])) &&
            (*brackets[i][0] != '<' || !value_is_unguessable(value)))
            return true;
    bool is_variable = value.len > 1 && value.ptr[0] == '$' && !ascii_is_digit(value.ptr[1]);
    for (size_t i = 1; is_variable && i < value.len; i++)
        is_variable = ascii_is_upper(value.ptr[i]) || ascii_is_digit(value.ptr[i]) || value.ptr[i] == '_';
    return is_variable;
}

bool value_is_hex(slice value)
{
    for (size_t i = 0; i < value.len; i++)
        if (ascii_hex_value(value.ptr[i]) < 0)
            return false;
    return true;
}

bool value_is_unguessable(slice value)
{
    return value.len >= UNGUESSABLE_MIN_BYTES && randomness_bits(value) >= UNGUESSABLE_BITS;
}

static bool is_random_tail(slice tail)
{
    return tail.len >= 6 && catalog_count_random_bytes(tail) >= 4 && randomness_bits(tail) >= -12;
}

/* Typed at random, with the fingers on the keyboard's home row. */
static bool is_typed(slice value)
{
    size_t count = 0;
    for (size_t i = 0; i < value.len; i++)
        count += is_one_of(value.ptr[i], "asdfghjkl;");
    return value.len >= 12 && count * 10 >= value.len * 9;
}

bool value_is_made_up(slice value)
{
    static const char signs[] = "0134@5$7!", letters[] = "oieaassti";
    uint8_t plain[RANDOMNESS_BYTES];
    size_t least = value_is_unguessable(value) ? 5 : 0; /* a long value holds short words by chance */
    value = slice_take(value, sizeof plain);
    for (size_t i = 0; i < value.len; i++) {
        const char *sign = memchr(signs, value.ptr[i], sizeof signs - 1);
        plain[i] = sign ? (uint8_t)letters[sign - signs] : ascii_lower(value.ptr[i]);
    }
    for (size_t i = 0; i < COUNT_OF(made_up_words); i++) {
        slice word = slice_of(made_up_words[i]);
        if (word.len < least)
            continue;
        size_t at = slice_find(slice_at(plain, value.len), word);
        if (at != NOT_FOUND && !(i < PREFIX_WORDS && at == 0 && is_random_tail(slice_skip(value, word.len))))
            return true;
    }
    return is_typed(value) || slice_contains(value, S("P@ss")) || slice_contains(value, S("p@ss")) ||
           slice_contains(value, least ? S("123456") : S("12345"));
}

/* crypt(3)'s $id$..., also after a user's name; Django's id$salt$hash; MySQL's, PostgreSQL's and 0x forms. */
static bool is_hash(slice value)
{
    slice rest = value, user = slice_split(&rest, ':');
    rest = rest.len > 0 && !slice_contains(user, S("$")) ? rest : value;
    slice label = slice_split(&rest, '$'), id = label.len > 0 ? label : slice_split(&rest, '$');
    bool is_id =
        id.len > 0 && id.len <= 16 && rest.len >= 10 && (label.len == 0 || slice_contains(rest, S("$")));
    for (size_t i = 0; is_id && i < id.len; i++)
        is_id = ascii_is_lower(id.ptr[i]) || ascii_is_digit(id.ptr[i]) || is_one_of(id.ptr[i], "_-");
    if (is_id && (label.len == 0 || slice_starts(id, S("md5")) || slice_starts(id, S("sha")) ||
                  slice_starts(id, S("bcrypt"))))
        return true;
    return (value.len == 41 && value.ptr[0] == '*') || (value.len == 35 && slice_starts(value, S("md5"))) ||
           (value.len == 34 && slice_starts(value, S("0x")));
}

static bool is_inert(slice value)
{
    for (size_t i = 0; i < COUNT_OF(inert_starts); i++)
        if (slice_starts_folded(value, slice_of(inert_starts[i])))
            return true;
    for (size_t i = 0; i < COUNT_OF(inert_parts); i++) {
        slice first = slice_of(inert_parts[i][0]), second = slice_of(inert_parts[i][1]);
        size_t at = slice_find(value, first);
        if (at != NOT_FOUND && (second.len == 0 || slice_contains(slice_skip(value, at + first.len), second)))
            return true;
    }
    bool is_escaped = value.ptr[0] == '%' && value.ptr[3] == '%';
    /* Of an account or a contract, or in memory. */
    bool is_address = (value.len == 42 || value.len <= 18) && slice_starts(value, S("0x")) &&
                      value_is_hex(slice_skip(value, 2));
    bool is_bracketed = is_one_of(value.ptr[0], "{[(<%") && is_one_of(value.ptr[value.len - 1], "}])>%");
    size_t alnum = 0;
    for (size_t i = 0; i < value.len; i++)
        alnum += ascii_is_alnum(value.ptr[i]);
    return alnum * 5 < value.len * 2 || is_hash(value) || is_escaped || is_address || is_bracketed ||
           value_is_reference(value);
}

/* "Word", or a short CONSTANT_NAME. */
static bool is_one_word(slice value)
{
    if (value.len < 16 && name_is_upper(value))
        return true;
    for (size_t i = 1; i < value.len; i++)
        if (!ascii_is_lower(value.ptr[i]) && (i + 1 < value.len || !is_one_of(value.ptr[i], ".:!?")))
            return false;
    return true;
}

static bool is_generated(slice value, int bits)
{
    if (is_one_word(value))
        bits = LETTERS_BITS;
    if (slice_contains(value, S(" ")))
        bits = SPACED_BITS;
    if (value.len < PASSWORD_MIN_BYTES || randomness_bits(value) < bits || is_inert(value) ||
        value_is_made_up(value))
        return false;
    size_t random = catalog_count_random_bytes(value);
    return random >= CATALOG_RANDOM_BYTES || random * 2 >= value.len;
}

static bool is_printable(slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] < ' ' || text.ptr[i] > '~')
            return false;
    return text.len > 0;
}

/* Kubernetes, Docker, npm and HTTP keep a password, or user:password, in base64. The scan reads that text as
 * well, so a key file or a settings file in it needs no verdict here. */
static bool is_generated_under_base64(slice value, int bits)
{
    if (randomness_bits(value) < bits)
        return false;
    CLEANUP(buf_wipe) struct buf decoded = { 0 };
    if (failed(base64_decode(slice_take(value, RANDOMNESS_BYTES), &decoded)))
        return is_generated(value, bits);
    slice text = slice_trim(buf_slice(&decoded)), rest = text, line = slice_trim(slice_split(&rest, '\n'));
    if (!is_printable(line) || (rest.len > 0 && !is_printable(slice_trim(slice_take(rest, 8)))))
        return is_generated(value, bits);
    if (slice_starts(text, S("{\""))) /* a token that carries its own claims */
        return bits == TOKEN_BITS && value.len > RANDOMNESS_BYTES && !slice_contains(text, S("\"auths\"")) &&
               !slice_contains(text, S("\": "));
    if (slice_starts(text, S("eyJ"))) /* a JWT */
        return false;
    slice password = line, user = slice_split(&password, ':');
    return rest.len == 0 && (is_generated(password, PASSWORD_BITS) ||
                             (password.len == 0 ? is_generated(user, PASSWORD_BITS) : value_is_token(user)));
}

bool value_is_password(slice value)
{
    return is_generated_under_base64(value, PASSWORD_BITS);
}

bool value_is_chosen(slice value)
{
    size_t digits = 0;
    for (size_t i = 0; i < value.len; i++) {
        if (is_one_of(value.ptr[i], " ./(_"))
            return false;
        digits += ascii_is_digit(value.ptr[i]);
    }
    return value.len >= CHOSEN_MIN_BYTES && digits >= 2 && ascii_is_upper(value.ptr[0]) &&
           !name_is_upper(value) && value.ptr[value.len - 1] != '=' && !is_inert(value) &&
           !value_is_made_up(value) && catalog_count_random_bytes(value) >= CHOSEN_MIN_BYTES;
}

bool value_is_token(slice value)
{
    size_t least = TOKEN_MIN_BYTES;
    for (size_t i = 0; i < size_min(value.len, SIGNED_TOKEN_MIN_BYTES); i++)
        if (!ascii_is_alnum(value.ptr[i]) && !is_one_of(value.ptr[i], "+/=_-"))
            least = SIGNED_TOKEN_MIN_BYTES;
    return value.len >= least && is_generated_under_base64(value, TOKEN_BITS);
}

slice value_login(slice url)
{
    size_t at = slice_find_byte(url, '@'), slash = slice_find_byte(url, '/');
    if (at == NOT_FOUND)
        return S("");
    if (slash < at) {
        slice port = slice_take(url, slash);
        uint64_t number;
        slice_split(&port, ':');
        if (port.len == 0 || !failed(slice_to_number(port, &number)) || url.ptr[0] == '[' ||
            port.ptr[0] == '$')
            return S("");
    }
    for (size_t i = at; i < url.len && !is_one_of(url.ptr[i], "/,?"); i++)
        at = url.ptr[i] == '@' ? i : at;
    return slice_take(url, at);
}
