/* A value after a name that says it is a secret, in the syntax of any shell, settings file or language. The
 * keyword is part of the name. Most hits are ordinary code, so the cheapest tests come first. */
#include "dlp/places/names.h"
#include "dlp/places/randomness.h"
#include "dlp/places/readers.h"
#include "dlp/places/values.h"

#define NAME_TAIL_BYTES 32 /* after the keyword */
#define PASSWORD_MAX_BYTES 256
#define KEY_MIN_BYTES 20

enum link {
    LINK_NONE,
    LINK_SIGN,     /* name = value, name: value */
    LINK_ARGUMENT, /* ("name", "value"), name("value"), key="name" value="value" */
    LINK_ELEMENT,  /* <name>value</name> */
    LINK_BLANK,    /* name value */
};

struct assignment {
    size_t from, name_end, value_start;
    enum link link;
    bool is_name_quoted, is_quoted;
    slice name, value;
};

static bool is_name_byte(uint8_t byte)
{
    /* No branches, which a name's mix of letters and signs would mispredict. */
    return (int)ascii_is_lower(byte | 0x20) | ascii_is_digit(byte) | (byte == '_') | (byte == '-') |
           (byte == '.');
}

static size_t skip_name(const struct place *place, size_t at)
{
    for (size_t end = at + NAME_TAIL_BYTES; at < end && is_name_byte(place_byte(place, at));)
        at++;
    return at;
}

static size_t sign_len(const struct place *place, size_t at)
{
    uint8_t first = place_byte(place, at), second = place_byte(place, at + 1);
    if (first == '=')
        return second == '=' ? 0 : second == '>' ? 2 : 1;
    if (first == ':')
        return second == ':' ? 0 : second == '=' ? 2 : 1;
    if (first == '<') /* R */
        return second == '-' && place_byte(place, at + 2) == ' ' ? 2 : 0;
    return (first == '?' && (second == '=' || second == '?')) || (first == '|' && second == '|') ? 2 : 0;
}

/* Where the name is itself a value, and the next field holds the secret: Kubernetes' env, .NET's settings, a
 * property list, a Terraform variable. Returns where that field's value starts, or 0. */
static size_t find_value_field(struct place *place, size_t at)
{
    at = place_skip_space(place, at + is_one_of(place_byte(place, at), ",{"));
    if (place_has(place, at, "</key>") || place_has(place, at, "</name>")) {
        at = place_skip_space(place, at + (place_has(place, at, "</key>") ? 6 : 7));
        return place_has(place, at, "<string>") ? at + 8 : place_has(place, at, "<value>") ? at + 7 : 0;
    }
    at += place_quote_len(place, at);
    at += place_has(place, at, "parameter") ? strlen("parameter") : 0;
    size_t len = place_has(place, at, "value") ? 5 : place_has(place, at, "default") ? 7 : 0;
    if (len == 0)
        return 0;
    at = place_skip_blanks(place, at + len + place_quote_len(place, at + len));
    return sign_len(place, at) == 1 ? place_skip_blanks(place, at + 1) : 0;
}

/* The value in an object under the name, as in Terraform's outputs and Azure's parameters; or 0. */
static size_t find_value_member(struct place *place, size_t at)
{
    for (size_t members = 0; members < 3; members++) {
        size_t value = find_value_field(place, at), name = place_skip_space(place, at + 1);
        name += place_quote_len(place, name);
        if (value > 0 || !(place_has(place, name, "sensitive") || place_has(place, name, "type")))
            return value;
        size_t comma = slice_find_byte(slice_take(slice_skip(place->text, name), 32), ',');
        if (comma == NOT_FOUND)
            break;
        at = name + comma;
    }
    return 0;
}

/* The quotation mark of a literal behind a conversion, a prefix such as r or @, or two more marks; else `at`.
 */
static size_t skip_to_literal(const struct place *place, size_t at)
{
    static const slice conversions[] = { S("[]byte("), S("String::from("), S("new String("), S("SecretStr("),
                                         S("ConvertTo-SecureString ") };
    size_t start = at;
    for (size_t i = 0; i < COUNT_OF(conversions); i++)
        if (place_byte(place, at) == conversions[i].ptr[0] &&
            slice_starts(slice_skip(place->text, at), conversions[i]))
            start = at + conversions[i].len;
    start += is_one_of(place_byte(place, start), "bruL@");
    size_t len = place_quote_len(place, start);
    if (len == 0)
        return at;
    bool is_triple =
        place_quote_len(place, start + len) == len && place_quote_len(place, start + 2 * len) == len;
    return is_triple ? start + 2 * len : start;
}

/* YAML's anchor, tag and block indicator, which stand between the colon and a value. */
static size_t skip_yaml_marks(struct place *place, size_t at)
{
    if (place_byte(place, at) == '&' || place_has(place, at, "!!")) {
        size_t end = skip_name(place, at + 2);
        at = place_byte(place, end) == ' ' && !place_has(place, end, " =") ? end + 1 : at;
    }
    uint8_t style = place_byte(place, at);
    size_t end = at + 1 + (place_byte(place, at + 1) == '-');
    return (style == '|' || style == '>') && place_break_len(place, end) > 0 ? end : at;
}

/* A value on the next line is quoted, or in YAML one indented word that is no key. Else returns `at`. */
static size_t skip_to_next_line(struct place *place, size_t at, bool is_yaml)
{
    size_t next = place_skip_space(place, at);
    if (place_quote_len(place, next) > 0)
        return next;
    if (!is_yaml || place_byte(place, next - 1) != ' ')
        return at;
    size_t end = place_skip_word(place, next);
    bool is_alone = end == place->text.len || place_break_len(place, end) > 0;
    return is_alone && !is_one_of(place_byte(place, end - 1), ":;,") ? next : at;
}

/* After the sign: a type, as in `name: str = "value"`, a shell's default, or a break before a long value. */
static size_t skip_to_value(struct place *place, const struct assignment *found, size_t sign)
{
    size_t after = sign + sign_len(place, sign);
    if (place_byte(place, sign) == ':' && place_byte(place, after) == '-' && sign == found->name_end)
        return after + 1;
    size_t at = place_skip_blanks(place, after);
    bool is_colon = after == sign + 1 && place_byte(place, sign) == ':';
    if (is_colon && place_has(place, after, "** ")) /* the end of a label in Markdown's bold */
        return after + 3;
    if (is_colon && at > after)
        at = skip_yaml_marks(place, at);
    if (place_break_len(place, at) > 0)
        return skip_to_next_line(place, at, is_colon);
    size_t member = place_byte(place, at) == '{' ? find_value_member(place, at) : 0;
    if (member > 0 && place_quote_len(place, member) > 0)
        return member;
    if (is_colon && at > after) {
        size_t type_end = skip_name(place, at + (place_byte(place, at) == '&'));
        if (place_has(place, type_end, " = "))
            at = type_end + 3;
    }
    return skip_to_literal(place, at);
}

/* What may follow a name before its sign: C's brackets, Go's type, or the end of Markdown's bold. */
static size_t suffix_len(const struct place *place, size_t at)
{
    if (place_byte(place, at) == ' ')
        return place_has(place, at, " string =") ? strlen(" string") : 0;
    return place_has(place, at, "[]") || place_has(place, at, "**:") ? 2 : 0;
}

static void read_link(struct place *place, struct assignment *found)
{
    size_t at = found->name_end, quote = place_quote_len(place, at);
    found->is_name_quoted = quote > 0;
    at += quote;
    at += quote > 0 ? is_one_of(place_byte(place, at), "])") : suffix_len(place, at);
    size_t next = place_skip_blanks(place, at);
    uint8_t byte = place_byte(place, next);
    if (sign_len(place, next) > 0) {
        found->link = LINK_SIGN;
        found->value_start = skip_to_value(place, found, next);
    } else if (place_has(place, next, "encoding=") && place_byte(place, place->at - 1) == '<') {
        found->link = LINK_ELEMENT;
        found->value_start = next + 1 + slice_find_byte(slice_take(slice_skip(place->text, next), 32), '>');
    } else if (byte == '>' && next == at) {
        found->link = LINK_ELEMENT;
        found->value_start = place_skip_space(place, next + 1);
        found->value_start += place_has(place, found->value_start, "<![cdata[") ? strlen("<![CDATA[") : 0;
    } else if ((quote > 0 || byte == '<' || place_break_len(place, next) > 0) &&
               (found->value_start = find_value_field(place, next)) > 0) {
        found->link = byte == '<' ? LINK_ELEMENT : LINK_SIGN;
        found->is_name_quoted = false;
    } else if (byte == (quote > 0 ? ',' : '(')) {
        found->value_start = place_skip_blanks(place, next + 1);
        found->link = place_quote_len(place, found->value_start) > 0 ? LINK_ARGUMENT : LINK_NONE;
    } else if (next > at && quote == 0) {
        found->link = LINK_BLANK;
        found->value_start = next;
    }
}

/* "Bearer abc" gives "abc". */
static size_t scheme_len(slice value)
{
    static const char *const schemes[] = { "bearer ", "basic ", "token ", "apikey ", "bot " };
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (slice_starts_folded(value, slice_of(schemes[i])))
            return strlen(schemes[i]);
    return 0;
}

/* Whether `rest` starts with the next field of a query or a connection string. */
static bool starts_field(slice rest, bool has_spaces, size_t least)
{
    size_t len = 0;
    while (len < size_min(rest.len, NAME_TAIL_BYTES) &&
           (ascii_is_letter(rest.ptr[len]) || rest.ptr[len] == '_' || (has_spaces && rest.ptr[len] == ' ')))
        len++;
    return len >= least && len < rest.len && rest.ptr[len] == '=';
}

static slice read_bare_value(struct place *place, size_t at, const struct assignment *found)
{
    size_t least = is_one_of(place_byte(place, found->from - 1), "?&") ? 1 : 3; /* of the next field's name */
    slice rest = slice_skip(place->text, at);
    size_t len = place_skip_word(place, at) - at;
    if (at + len == place->text.len && len > PASSWORD_MAX_BYTES) /* its end is out of reach */
        len = 0;
    for (size_t i = 0; i < len; i++) {
        uint8_t byte = rest.ptr[i];
        if (byte == ']' && place_has(place, at + i, "]]>"))
            return slice_take(rest, i);
        if (byte == '<' ? place_byte(place, at + i + 1) == '/'
                        : (byte == ';' || byte == '&' || byte == ',') &&
                              starts_field(slice_skip(rest, i + 1), byte == ';', least))
            return slice_take(rest, i);
    }
    while (len > 0 && is_one_of(rest.ptr[len - 1], ";,.}") &&
           (rest.ptr[0] != '{' || rest.ptr[len - 1] != '}'))
        len--;
    if (len > 2 && rest.ptr[0] == '{' && rest.ptr[len - 1] == '}' && place_byte(place, at + len) == ';')
        return slice_between(rest, 1, len - 1); /* ODBC's quotes */
    return slice_take(rest, found->link == LINK_ELEMENT ? 0 : len);
}

static void read_value(struct place *place, struct assignment *found)
{
    size_t at = found->value_start;
    if (found->is_quoted) {
        found->value = place_quoted(place, at);
        found->value = slice_skip(found->value, scheme_len(found->value));
    } else {
        found->value = read_bare_value(place, at + scheme_len(slice_skip(place->text, at)), found);
    }
    size_t colon = slice_starts(found->value, S("${")) ? slice_find_byte(found->value, ':') : NOT_FOUND;
    if (colon != NOT_FOUND) { /* the default in a shell's ${NAME:-value} or Spring's ${NAME:value} */
        slice rest = slice_skip(found->value, colon + 1);
        rest = slice_skip(rest, slice_starts(rest, S("-")));
        found->value = slice_split(&rest, '}');
    }
}

static void read_name(const struct place *place, struct assignment *found)
{
    size_t from = place->at;
    while (from > 0 && place->at - from < NAME_BYTES && is_name_byte(place_byte(place, from - 1)))
        from--;
    from += from > 0 && from < place->at && place_byte(place, from - 1) == '\\'; /* the n of \n */
    found->from = from;
    found->name = slice_between(place->text, from, found->name_end);
}

/* a.b(c), a[0], a<b> and a.b.c, and the code between two strings, as in "key=" + key + "&". */
static bool is_code(const struct assignment *found)
{
    slice value = found->value;
    if (found->is_quoted)
        return is_one_of(value.ptr[0], "+,.);") &&
               (is_one_of(value.ptr[value.len - 1], "+,.(=:[") || slice_contains(value, S("),")));
    if ((value.ptr[0] == '(' && slice_contains(value, S(")=>"))) ||
        (value.ptr[0] == '[' && slice_contains(value, S("]("))))
        return true;
    size_t at = is_one_of(value.ptr[0], "!&*$@(["), longest = 0;
    for (size_t word = 0; at < value.len && (is_name_byte(value.ptr[at]) || value.ptr[at] == '$'); at++) {
        word = value.ptr[at] == '.' ? 0 : word + 1;
        longest = size_max(longest, word);
    }
    bool has_member = slice_contains(slice_take(value, at), S("."));
    if (at == value.len)
        return has_member && longest < 16;
    slice rest = slice_skip(value, at);
    return slice_starts(rest, S("::")) || slice_starts(rest, S("()")) ||
           (rest.ptr[0] == '>' && at > 0 && value.ptr[at - 1] == '-') ||
           (rest.ptr[0] == '(' && (has_member || slice_contains(rest, S(")")) || rest.len < 3)) ||
           (rest.ptr[0] == '[' && slice_contains(rest, S("]"))) ||
           (has_member && is_one_of(rest.ptr[0], ",;)]}|?<:&")) || (rest.len <= 2 && rest.ptr[0] == ')');
}

/* Minified code has no blanks, so there a value would seem to run on over many signs. */
static bool has_stray_signs(const struct place *place, const struct assignment *found)
{
    size_t signs = 0;
    for (size_t i = 0; i < found->value.len; i++)
        signs += is_one_of(found->value.ptr[i], "(){}[]<>,;|?");
    if (found->is_quoted || signs == 0 || found->link == LINK_ELEMENT)
        return false;
    uint8_t before = place_byte(place, found->from - 1);
    size_t end = place_offset(place, found->value) + found->value.len;
    bool is_last = place_byte(place, end) <= ' ' || place_break_len(place, end) > 0 ||
                   place_byte(place, end) == ';' || end + 2 >= place->text.len;
    return !is_last || found->is_name_quoted || is_one_of(before, ",({[&|?)}") || found->value.len > 64 ||
           signs * 3 > found->value.len || slice_contains(found->name, S(".")) > is_one_of(before, "\n\\");
}

/* A form or a query is a request's own business, unless it is part of a whole URL that some text quotes. */
static bool is_request_field(const struct place *place, const struct assignment *found)
{
    size_t end = place_offset(place, found->value) + found->value.len, start = found->from;
    bool is_variable = name_is_upper(found->name) && slice_contains(found->name, S("_"));
    if (found->is_quoted || is_variable || place_byte(place, found->name_end) != '=')
        return false;
    while (start > 0 && place_byte(place, start - 1) > ' ' && place_quote_len(place, start - 1) == 0)
        start--;
    slice url = slice_between(place->text, start, found->from);
    if (!slice_contains(url, S("?")) && !slice_ends(url, S("&")) && place_byte(place, end) != '&')
        return false;
    bool is_signed_url = name_classify(found->name) >= NAME_TOKEN;
    return is_signed_url || !slice_contains(slice_split(&url, '?'), S("://"));
}

/* A member of JSON that shares its line with others, as APIs write it and settings files do not. */
static bool is_in_message(const struct place *place, const struct assignment *found)
{
    if (!found->is_name_quoted || found->link != LINK_SIGN || place_byte(place, found->from - 1) != '"')
        return false;
    size_t before = found->from - 2 - (place_byte(place, found->from - 2) == ' ');
    return is_one_of(place_byte(place, before), "{,");
}

static bool is_uuid(slice value)
{
    return value.len == 36 && value.ptr[8] == '-' && value.ptr[13] == '-' && value.ptr[23] == '-';
}

/* Of `token` or `fooToken`. APIs have hundreds of such members and flags, and programs name ids so. */
static bool is_api_token(const struct place *place, const struct assignment *found)
{
    bool is_bare = slice_equal_folded(found->name, S("token")) || slice_equal(found->name, S("--token"));
    bool is_api_name =
        found->name.ptr[0] == '-' || (found->is_name_quoted && ascii_is_upper(found->name.ptr[0]));
    return is_in_message(place, found) || (is_api_name && !is_bare) ||
           (is_uuid(found->value) && found->is_quoted);
}

/* define("NAME", "value") and setName("value"), but not a pair in a list, or a call that looks one up. */
static bool is_setter(const struct place *place, const struct assignment *found)
{
    size_t end = place_offset(place, found->value) + found->value.len, open = found->from - 2;
    end += place_quote_len(place, end);
    if (!place_has(place, end, ")") && !place_has(place, end, " )"))
        return false;
    while (place_byte(place, open) == '\\' || place_byte(place, open) == ' ')
        open--;
    if (found->is_name_quoted)
        return place_byte(place, open) == '(' && ascii_is_letter(place_byte(place, open - 1));
    const uint8_t *dot = memrchr(found->name.ptr, '.', found->name.len);
    slice method = dot ? slice_skip(found->name, (size_t)(dot - found->name.ptr) + 1) : found->name;
    return slice_starts_folded(method, S("set")) || slice_starts_folded(method, S("with")) ||
           (dot && ascii_is_lower(method.ptr[0]) &&
            place->at <= place_offset(place, method) + strlen("access"));
}

/* A flag, a command that sets a variable, SQL, .netrc, or a server's directive. Prose puts a blank after such
 * words too. */
static bool is_directive(const struct place *place, const struct assignment *found, bool is_password)
{
    static const slice commands[] = { S("#define "), S("ENV "),  S("set "),  S("setx "),   S("setenv "),
                                      S(" -x "),     S(" -gx "), S(" -Ux "), S("_header ") };
    slice before = slice_between(place->text, found->from - size_min(found->from, 80), found->from);
#pragma GCC unroll 9
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (slice_ends(before, commands[i]))
            return i > 0 || name_is_upper(found->name);
    if (slice_starts(found->name, S("--")) || (found->is_quoted && slice_equal(found->name, S("PASSWORD"))))
        return true;
    size_t start = found->from;
    while (is_one_of(place_byte(place, start - 1), " \t+-")) /* and a diff's sign */
        start--;
    bool starts_line = start == 0 || place_break_len(place, start - 1) > 0 ||
                       place_break_len(place, start - 2) > 0 ||
                       is_one_of(place_byte(place, start - 1), "\"0123456789"); /* or follows its number */
    return is_password && ascii_is_lower(found->name.ptr[0]) && found->name.len > strlen("passwd") &&
           (starts_line || slice_contains(before, S("login ")) || slice_contains(before, S("machine ")));
}

static bool link_suits(const struct place *place, const struct assignment *found)
{
    if (found->link == LINK_ARGUMENT)
        return is_setter(place, found);
    bool is_verdict = slice_equal(found->name, S("PASS")) && place_byte(place, found->name_end) == ':';
    return !is_verdict;
}

/* An image, a branch or a folder called auth, and its commit or digest. A login under `auth` is base64. */
static bool is_revision(const struct place *place, const struct assignment *found)
{
    bool is_tag = place_byte(place, found->name_end) == ':' && found->value_start == found->name_end + 1;
    return slice_ends(found->name, S("auth")) && (is_tag || place_byte(place, found->from - 1) == '/') &&
           value_is_hex(found->value);
}

/* The shell's working folder. */
static bool is_folder(const struct assignment *found)
{
    return found->value.ptr[0] == '/' &&
           (slice_equal(found->name, S("PWD")) || slice_equal(found->name, S("OLDPWD")));
}

static bool is_test_vector(const struct assignment *found)
{
    if (!value_is_hex(found->value))
        return false;
    struct name_words words = name_split(found->name);
    return found->is_quoted && !name_is_upper(found->name) && name_has(&words, WORDS_VECTOR);
}

/* A request for a token must carry its client's secret or its refresh token. */
static bool is_in_token_request(const struct place *place, const struct assignment *found)
{
    return is_in_message(place, found) &&
           slice_contains(slice_take(place->text, place->at + PLACE_BEHIND), S("\"grant_type\""));
}

/* KEY alone counts only as a shell writes it. */
static bool may_be_key(const struct place *place, const struct assignment *found)
{
    return found->value.len >= KEY_MIN_BYTES &&
           (slice_contains(found->name, S("_")) || place_byte(place, found->name_end) == '=');
}

static bool is_kept_secret(const struct place *place, const struct assignment *found, enum name_kind kind)
{
    if (kind == NAME_PLAIN || (kind == NAME_KEY && !may_be_key(place, found)) ||
        (kind == NAME_TOKEN && is_api_token(place, found)) || is_revision(place, found) || is_folder(found))
        return false;
    return link_suits(place, found) && !has_stray_signs(place, found) && !is_request_field(place, found) &&
           !is_in_token_request(place, found) && !is_test_vector(found);
}

static void read_named(struct place *place, bool wants_password)
{
    struct assignment found = { .name_end = skip_name(place, place->after) };
    read_link(place, &found);
    if (found.link == LINK_NONE)
        return;
    read_name(place, &found);
    found.is_quoted = place_quote_len(place, found.value_start) > 0;
    if (found.link == LINK_BLANK && !is_directive(place, &found, wants_password))
        return;
    read_value(place, &found);
    if (found.value.len < (wants_password ? PASSWORD_MIN_BYTES : TOKEN_MIN_BYTES) || is_code(&found))
        return;
    place->work += 4 * size_min(found.value.len, RANDOMNESS_BYTES);
    bool is_variable = wants_password && name_is_upper(found.name) && found.link == LINK_SIGN;
    if (!is_variable && randomness_bits(found.value) <= 0)
        return;
    place->work += WORK_PER_JUDGEMENT;
    enum name_kind kind = name_classify(found.name);
    if ((kind == NAME_PASSWORD) == wants_password && is_kept_secret(place, &found, kind) &&
        (wants_password ? value_is_password(found.value) || (is_variable && value_is_chosen(found.value))
                        : value_is_token(found.value)))
        place_add(place, found.from, place_offset(place, found.value) + found.value.len, found.value);
}

void place_read_password(struct place *place)
{
    read_named(place, true);
}

void place_read_secret(struct place *place)
{
    read_named(place, false);
}
