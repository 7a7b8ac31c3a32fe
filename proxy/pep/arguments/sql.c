#include "proxy/pep/arguments/sql.h"

#include "base/embed.h"
#include "proxy/pep/arguments/sql_text.h"

#include <dlfcn.h>
#include <pg_query.h>
#include <pthread.h>

EMBEDDED(sql_statements)
EMBEDDED(sql_functions)

enum {
    NAME_MAX_BYTES = 64 /* PostgreSQL cuts a longer name */
};

static struct {
    __typeof__(pg_query_parse) *parse;
    __typeof__(pg_query_free_parse_result) *free_result;
} library;

static void load_library(void)
{
    void *handle = dlopen(PG_QUERY_SONAME, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return;
    library.parse = dlsym(handle, "pg_query_parse");
    library.free_result = dlsym(handle, "pg_query_free_parse_result");
}

result sql_load_parser(struct problem *problem)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    if (!library.parse || !library.free_result)
        return problem_set(problem, ERR_SYSTEM, "a rule on SQL needs " PG_QUERY_SONAME ", which is missing");
    return OK;
}

/* A pass over the parser's JSON. It meets every node wherever it is nested, and needs no stack. */
struct tree_check {
    const struct argument_rule *rule;
    struct arena *arena;
    struct sql_refusal *refusal;
    slice rest;
    bool starts_statement; /* the next key is its node */
    bool has_inner_select; /* so far in this statement */
    bool is_set;           /* the latest statement's node is SET or RESET */
    enum {
        NAMES_OTHER,
        NAMES_CALL,
        NAMES_COLUMN
    } names; /* what the next String node is part of */
};

/* The next key or string, with its escapes. False at the end. */
static bool next_string(slice *rest, slice *text, bool *is_key)
{
    slice_split(rest, '"');
    size_t len = 0;
    while (len < rest->len && rest->ptr[len] != '"')
        len += rest->ptr[len] == '\\' ? 2 : 1;
    *text = slice_take(*rest, len);
    *rest = slice_skip(*rest, len + 1);
    *is_key = slice_starts(*rest, S(":"));
    return rest->len > 0;
}

/* In a list whose lines are "heading: word word...", the heading of `word`; or empty. A listed word may end
 * with a wildcard. */
static slice heading_of(slice list, slice word)
{
    while (list.len > 0) {
        slice line = slice_split(&list, '\n'), heading = slice_split(&line, ':');
        while (line.len > 0 && !slice_starts(heading, S("#"))) {
            slice listed = slice_split(&line, ' ');
            if (listed.len > 0 && listed.ptr[0] == word.ptr[0] &&
                (slice_ends(listed, S("*")) ? slice_starts(word, slice_take(listed, listed.len - 1))
                                            : slice_equal(word, listed)))
                return heading;
        }
    }
    return S("");
}

static result refuse(struct tree_check *check, const char *key, slice name)
{
    check->refusal->key = key;
    TRY(arena_copy(check->arena, name, &check->refusal->name));
    return FAIL(ERR_DENIED);
}

static result require(struct tree_check *check, slice kind)
{
    return texts_has(&check->rule->allowed, kind) ? OK : refuse(check, "sql", kind);
}

/* A select within another statement, as in INSERT ... VALUES, counts only if it reads a table. EXPLAIN may
 * run its statement, and so is judged as that. */
static result check_node(struct tree_check *check, slice node)
{
    bool is_outermost = check->starts_statement;
    if (slice_equal(node, S("SelectStmt")) && !is_outermost) {
        check->has_inner_select = true;
        return OK;
    }
    if (slice_equal(node, S("ExplainStmt")))
        return OK;
    slice kind = heading_of(sql_statements(), node);
    check->starts_statement = false;
    check->is_set = slice_equal(kind, S("set"));
    return kind.len > 0 ? require(check, kind) : refuse(check, NULL, slice_take(node, node.len - 4));
}

static result check_function(struct tree_check *check, slice name, bool is_call)
{
    uint8_t room[NAME_MAX_BYTES];
    slice lower = slice_at(room, size_min(name.len, sizeof room));
    for (size_t i = 0; i < lower.len; i++)
        room[i] = ascii_lower(name.ptr[i]);
    slice database = lower.len > 0 ? heading_of(sql_functions(), lower) : S("");
    if (database.len == 0 || (!is_call && !slice_equal(database, S("postgresql"))) ||
        texts_has(&check->rule->functions, lower))
        return OK;
    return refuse(check, "functions", lower);
}

/* A String node's text follows. PostgreSQL reads x.f and (x).f as f(x) where x has no such column, so any
 * part of a name but a column's first may be a function. */
static result check_name(struct tree_check *check)
{
    slice name = { 0 };
    bool is_key;
    if (!slice_starts(check->rest, S(":{\"")))
        return OK;
    next_string(&check->rest, &name, &is_key);
    next_string(&check->rest, &name, &is_key);
    bool is_last = !slice_starts(check->rest, S("}},"));
    bool is_call = check->names == NAMES_CALL, may_be_call = check->names != NAMES_COLUMN;
    if (is_last || !is_call)
        check->names = NAMES_OTHER;
    return (is_call ? is_last : may_be_call) ? check_function(check, name, is_call) : OK;
}

/* The forms of `set`, `alter` and `drop` that change roles or rights, by the member that tells each. */
static const char *change_of_rights(const struct tree_check *check, slice key)
{
    static const struct {
        const char *key, *value, *name;
    } forms[] = {
        { "name", ":\"role\"", "SET ROLE" },
        { "name", ":\"session_authorization\"", "SET SESSION AUTHORIZATION" },
        { "renameType", ":\"OBJECT_ROLE\"", "ALTER ROLE" },
        { "removeType", ":\"OBJECT_POLICY\"", "DROP POLICY" },
        { "subtype", ":\"AT_ChangeOwner\"", "OWNER TO" },
        { "subtype", ":\"AT_DisableRowSecurity\"", "DISABLE ROW LEVEL SECURITY" },
        { "subtype", ":\"AT_NoForceRowSecurity\"", "NO FORCE ROW LEVEL SECURITY" },
    };
    if (!check->is_set && slice_equal(key, S("name"))) /* a column's */
        return NULL;
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (slice_equal(key, slice_of(forms[i].key)) &&
            slice_starts_folded(check->rest, slice_of(forms[i].value)))
            return forms[i].name;
    return NULL;
}

static result check_key(struct tree_check *check, slice key)
{
    const char *change = change_of_rights(check, key);
    if (change)
        return refuse(check, NULL, slice_of(change));
    if (slice_equal(key, S("String")))
        return check_name(check);
    if (slice_ends(key, S("Stmt")) && key.ptr[0] <= 'Z')
        return check_node(check, key);
    if (slice_equal(key, S("fromClause")) && check->has_inner_select)
        return require(check, S("select"));
    if (slice_equal(key, S("intoClause")))
        return require(check, S("create"));
    if (slice_equal(key, S("lockingClause")) ||
        (slice_equal(key, S("action")) && slice_starts(check->rest, S(":\"ONCONFLICT_UPDATE\""))))
        return require(check, S("update"));
    if (slice_equal(key, S("stmt"))) {
        check->starts_statement = true;
        check->has_inner_select = false;
    }
    check->names = slice_equal(key, S("funcname")) ? NAMES_CALL
                   : slice_equal(key, S("fields")) ? NAMES_COLUMN
                                                   : NAMES_OTHER;
    return OK;
}

static result check_tree(struct tree_check *check, struct problem *problem)
{
    if (!slice_contains(check->rest, S("\"stmt\":")))
        return problem_set(problem, ERR_INVALID, "the SQL holds no statement");
    slice text;
    for (bool is_key; next_string(&check->rest, &text, &is_key);)
        if (is_key)
            TRY(check_key(check, text));
    return OK;
}

/* The length of the driver's parameter that starts `text`, or 0: ?, :name, %s or %(name)s. */
static size_t parameter_len(const char *text)
{
    static const char name_bytes[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    size_t len = text[0] == '?';
    if (text[0] == ':' && strspn(text + 1, name_bytes) > 0) {
        len = 1 + strspn(text + 1, name_bytes);
    } else if (text[0] == '%') {
        size_t name = text[1] == '(' ? 2 + strspn(text + 2, name_bytes) : 0;
        len = text[name] == (name ? ')' : '%') && text[name + 1] == 's' ? name + 2 : 0;
    }
    return strchr(" \t\r\n),;:=<>!+-*/|", text[len]) ? len : 0; /* which takes the text's end too */
}

/* A driver's parameters are not in PostgreSQL's grammar, and some are its operators. So only if the text does
 * not parse is each replaced with a number, which in turn parses only where no operator could stand. */
static PgQueryParseResult parse(struct buf *text)
{
    char *sql = (char *)text->ptr;
    PgQueryParseResult parsed = library.parse(sql);
    bool has_parameters = false;
    for (size_t i = 1; parsed.error && i < text->len; i++) {
        size_t len = strchr(" \t\r\n(,=<>+-*/|", sql[i - 1]) ? parameter_len(sql + i) : 0;
        if (len == 0)
            continue;
        memset(sql + i, ' ', len);
        sql[i] = '0';
        has_parameters = true;
    }
    if (!has_parameters)
        return parsed;
    library.free_result(parsed);
    return library.parse(sql);
}

result sql_check(slice sql, const struct argument_rule *rule, struct arena *arena,
                 struct sql_refusal *refusal, struct problem *problem)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    TRY(sql_load_parser(problem));
    TRY(sql_text_prepare(sql, &text, problem));
    PgQueryParseResult parsed = parse(&text);
    struct tree_check check = { rule, arena, refusal, slice_of(parsed.parse_tree) };
    result outcome = parsed.error ? problem_set(problem, ERR_INVALID,
                                                "PostgreSQL's parser cannot read the SQL at character %d",
                                                parsed.error->cursorpos)
                                  : check_tree(&check, problem);
    library.free_result(parsed);
    return outcome;
}
