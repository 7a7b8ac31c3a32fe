#include "proxy/pep/arguments/argument_check.h"
#include "proxy/pep/arguments/sql_text.h"
#include "tests/unit/pep/support.h"

#include <pthread.h>

static const struct policy *policy_with(const char *rule)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    const struct policy *policy = NULL;
    CHECK_OK(buf_format(&text, "{task_id: t, tools: {x: {arguments: {a: %s}}}}", rule));
    CHECK_OK(policy_parse(&(struct policy_text){ buf_slice(&text), "p.yaml", "/etc" }, NULL, &policy, NULL));
    return policy;
}

static result check_text(const struct policy *policy, slice text)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const struct value member = { VALUE_STRING, text, S("a") };
    struct argument_refusal refusal;
    return arguments_check(policy->tools, &(struct value){ VALUE_OBJECT, .items = &member, .count = 1 }, NULL,
                           &arena, &refusal);
}

static void check_all(const char *rule, enum error want, const char *const *texts)
{
    const struct policy *policy = policy_with(rule);
    for (; *texts; texts++) {
        check_case("%s with %s", rule, *texts);
        CHECK_FAILS(check_text(policy, slice_of(*texts)), want);
    }
    policy_release(policy);
}

#define EXPECT(rule, want, ...) check_all(rule, want, (const char *const[]){ __VA_ARGS__, NULL })

TEST(ordinary_queries_pass)
{
    EXPECT(
        "{sql: [select]}", ERR_NONE, "SELECT 1", "select * from t;", "\xEF\xBB\xBFSELECT 1;\r\nSELECT 2;\r\n",
        "SELECT 'a; DROP TABLE t', 'it''s', \"DeleteStmt\", '\"DropStmt\":' FROM t -- don't (drop);\r\n",
        "WITH RECURSIVE r(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM r) SELECT sum(n) OVER () FROM r",
        "/* the user's */ SELECT t.sleep, t.query, t.read_at, nextval FROM t JOIN u USING (id) WHERE id = $1",
        "SELECT d #>> '{a,b}', d ? 'k', d['k'], a[1:2], n::numeric(10,2), ARRAY['x', 'y'] FROM t",
        "SELECT `first name` FROM `db`.`t` WHERE a = ? AND b IN (?, ?) LIMIT ?",
        "SELECT a::text FROM t WHERE a = :a AND b IN (:b_1,:2) AND c LIKE '%s'",
        "SELECT a % b, %s::int FROM t WHERE a=%s AND b > %(least)s LIMIT %s;", "EXPLAIN ANALYZE SELECT 1",
        "SELECT pg_size_pretty(pg_table_size('t')), now(), random(), $$plain$$, E'a\\nb', 'caf\xC3\xA9'",
        "SELECT 1 FROM t WHERE a ~ '\\d+' AND b LIKE 'x\\_' ESCAPE '\\'", "--totals\n-----\nTABLE t");
    EXPECT("{sql: [INSERT], functions: [nextval]}", ERR_NONE,
           "INSERT INTO t VALUES (nextval('s'), 'a'), (2, NULL)",
           "INSERT INTO t SELECT 1 ON CONFLICT DO NOTHING");
    EXPECT("{sql: [transaction, update, delete, create, alter, drop, truncate, show, set, call, merge]}",
           ERR_NONE, "BEGIN; UPDATE t SET a = u.a FROM u; DELETE FROM t; COMMIT",
           "CREATE TABLE t (a int); CREATE INDEX ON t (a)",
           "ALTER TABLE t ADD b int; DROP TABLE t; TRUNCATE u; SHOW ALL; SET a = 1; CALL p()",
           "MERGE INTO t USING u ON a = b WHEN MATCHED THEN DELETE");
}

TEST(a_statement_is_refused_wherever_it_is_nested)
{
    EXPECT("{sql: [select]}", ERR_DENIED, "DROP TABLE t", "SELECT 1; dElEtE FROM t",
           "EXPLAIN ANALYZE DELETE FROM t", "WITH g AS (DELETE FROM t RETURNING 1) SELECT * FROM g",
           "SELECT * INTO u FROM t",
           "SELECT 1 UNION (WITH g AS (INSERT INTO t VALUES (1) RETURNING 1) SELECT 1)",
           "SELECT 1 FROM t FOR UPDATE", "COPY (SELECT 1) TO PROGRAM 'x'", "DO 'begin end'",
           "PREPARE p AS SELECT 1", "COMMIT; SELECT 1", "EXPLAIN ANALYZE CREATE TABLE u AS SELECT 1",
           "SELECT '\\\\'; DROP TABLE t", "SELECT ?; DROP TABLE t", "SELECT ?, 1 %sleep(9)",
           "SELECT ?, a[1 :sleep(9)]", "SELECT :a;DROP TABLE t", "SELECT %(a)s; DROP TABLE t");
    EXPECT("{sql: [select]}", ERR_INVALID, "SELECT %(a", "SELECT %");
    EXPECT("{sql: [select]}", ERR_DENIED, "SELECT pg_read_file('x')",
           "SELECT * FROM pg_catalog.PG_LS_DIR('.')", "SELECT U&\"lo_\\0069mport\"('x')",
           "SELECT ('x'::text).pg_read_file", "SELECT t.pg_sleep FROM f() t",
           "SELECT 1 ORDER BY (SELECT dblink_exec('a', 'b'))", "SELECT `LOAD_FILE`('x')",
           "SELECT setval('s', 1)");
    EXPECT("{sql: [insert]}", ERR_DENIED, "SELECT 1", "EXPLAIN SELECT 1", "INSERT INTO t SELECT * FROM u",
           "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2");
    EXPECT("{sql: [create, alter]}", ERR_DENIED, "CREATE EXTENSION e", "ALTER SYSTEM SET a = 1",
           "CREATE ROLE r");
}

TEST(no_kind_of_statement_changes_roles_or_rights)
{
    const char *rule = "{sql: [select, update, set, alter, drop]}";
    EXPECT(rule, ERR_DENIED, "SET ROLE admin", "SET LOCAL \"ROLE\" = 'admin'", "RESET ROLE",
           "SET SESSION AUTHORIZATION admin", "ALTER ROLE a RENAME TO b",
           "ALTER TABLE t ADD b int, OWNER TO b", "ALTER TABLE t DISABLE ROW LEVEL SECURITY",
           "ALTER TABLE t NO FORCE ROW LEVEL SECURITY", "DROP POLICY p ON t");
    EXPECT(rule, ERR_NONE, "SET a = 'role'; SELECT 1 AS role", "UPDATE t SET role = 'a'",
           "ALTER TABLE t RENAME role TO r", "ALTER TABLE t ENABLE ROW LEVEL SECURITY");
}

TEST(sql_that_cannot_be_read_in_one_way_is_refused)
{
    EXPECT("{sql: [select]}", ERR_INVALID, "", " ; -- x", "SELEKT 1", "SELECT 'a", "SELECT 1 /*", "PRAGMA x",
           "SELECT 1 /*! ; DROP TABLE t */", "SELECT 1 /* /* */ ; DROP TABLE t; -- */",
           "SELECT 1 --1; DROP TABLE t", "SELECT 'a\\', '; DROP TABLE t; -- '",
           "SELECT E'\\'; DROP TABLE t; --'", "SELECT $$; DROP TABLE t; --$$",
           "SELECT 1 # '\n; DROP TABLE t; -- '", "SELECT a['] ; DROP TABLE t; --']",
           "SELECT @a(');DROP TABLE t;--')", "SELECT 1 -- \r, '\n; DROP TABLE t; --'",
           "SELECT 1 `'`; DROP TABLE t; --'", "SELECT 1.e5$$ $$");
    const struct policy *policy = policy_with("{sql: [select]}");
    CHECK_FAILS(check_text(policy, S("SELECT 1\0; DROP TABLE t")), ERR_INVALID);
    policy_release(policy);
}

static result check_repeated(const struct policy *policy, const char *const shape[4], size_t count)
{
    CLEANUP(buf_free) struct buf sql = { 0 };
    for (size_t part = 0; part < 4; part++)
        for (size_t i = 0; i < (part % 2 ? count : 1); i++)
            CHECK_OK(buf_put(&sql, slice_of(shape[part])));
    check_case("%s%s... %zu times", shape[0], shape[1], count);
    return check_text(policy, buf_slice(&sql));
}

static void *check_depths(void *policy)
{
    static const struct {
        const char *shape[4];
        size_t most;
    } deep[] = {
        { { "SELECT 1", "+1" }, SQL_MAX_DEPTH - 1 },
        { { "SELECT ", "+", "1" }, SQL_MAX_OPERATOR_RUN },
        { { "SELECT 1", " ISNULL" }, SQL_MAX_DEPTH - 1 },
        { { "SELECT 1,2", " UNION SELECT 1,2" }, SQL_MAX_DEPTH - 1 },
        { { "SELECT ", "(SELECT ", "1", ")" }, SQL_MAX_BRACKETS },
    };
    for (size_t i = 0; i < COUNT_OF(deep); i++) {
        CHECK_OK(check_repeated(policy, deep[i].shape, deep[i].most));
        CHECK_FAILS(check_repeated(policy, deep[i].shape, deep[i].most + 1), ERR_INVALID);
    }
    static const char *const wide[4] = { "VALUES (0, 0)", ", (-1, NULL)" };
    CHECK_OK(check_repeated(policy, wide, 30000));
    CHECK_FAILS(check_repeated(policy, wide, SQL_MAX_BYTES / 12 + 1), ERR_INVALID);
    return NULL;
}

TEST(comments_are_parted_since_a_run_of_them_takes_the_parser_quadratic_time)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    CHECK_OK(sql_text_prepare(S("1/**//**/+/**/'/**//**/'"), &text, NULL));
    CHECK_TEXT(slice_of((const char *)text.ptr), "1/**/ /**/ +/**/'/**//**/'");
}

TEST(the_deepest_sql_fits_the_smallest_stack)
{
    const struct policy *policy = policy_with("{sql: [select]}");
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 * MIB);
    CHECK(pthread_create(&thread, &attributes, check_depths, (void *)policy) == 0);
    pthread_join(thread, NULL);
    policy_release(policy);
}

TEST(a_path_stays_under_its_folder)
{
    static const char rule[] = "{under: [/data/out/, /tmp/./x]}";
    EXPECT(rule, ERR_NONE, "/data/out", "/data/out/a b/100%.txt", "//data/./out/a/../b", "/tmp/x/..a",
           "/data/out/a\\b");
    EXPECT(rule, ERR_DENIED, "/", "/data/outer", "/data/out/..", "/data/out/../in/a", "/bin/../data/out/a",
           "/data/out/%2e%2e/a", "/data/out/..\\a", "/data/out/.. ", "/DATA/out/a", "/data%2fout/a");
    EXPECT(rule, ERR_INVALID, "", "a", "~/a", "file:///data/out/a", "/data/out/a\n/etc/passwd",
           "/data/out/a%00");
}

TEST(mail_goes_only_to_listed_domains)
{
    static const char rule[] = "{email_domains: [Corp.example, '*.labs.example', b\xC3\xBC"
                               "cher.example]}";
    EXPECT(rule, ERR_NONE, "", "a@corp.example", "o'neil+tag@CORP.Example",
           "Ann B. (Ops) <a@eu.labs.example>", "\"Doe, Jo\" <j@corp.example>; b@corp.example, ",
           "\"a@corp.example\" <a@corp.example>", "J\xC3\xBCrgen <j@xn--bcher-kva.example>");
    EXPECT(rule, ERR_DENIED, "a@evil.example", "a@corp.example.evil.example", "a@xcorp.example",
           "a@eu.corp.example", "a@labs.example", "a@xlabs.example", "a@corp.example,b@evil.example",
           "corp.example <a@evil.example>");
    EXPECT(rule, ERR_INVALID, "a", "a@evil.example@corp.example", "\"a@evil.example\"@corp.example",
           "a%evil.example@corp.example", "evil.example!a@corp.example", "a@evil.example <a@corp.example>",
           "a@corp.example\r\nBcc: b@evil.example", "a@corp.example b@evil.example",
           "<a@corp.example> <b@evil.example>", "<@evil.example:a@corp.example>",
           "=?utf-8?q?a=40evil.example=3e?=@corp.example", "\"x <a@corp.example>",
           "a@evil.example(@corp.example)");
}

TEST(a_url_names_a_listed_host)
{
    static const char rule[] =
        "{hosts: [docs.example, '*.cdn.example', {host: git.example, paths: [/ours/**]}]}";
    EXPECT(rule, ERR_NONE, "https://docs.example", "HTTP://Docs.Example./a?b=@c#d", "https://a.cdn.example/x",
           "https://git.example/ours/a");
    EXPECT(rule, ERR_DENIED, "https://docs.example.evil.example/", "https://evil.example/#@docs.example",
           "https://docs.example:8443/", "https://git.example/ours/../theirs", "http://127.0.0.1/");
    EXPECT(rule, ERR_INVALID, "docs.example", "file:///etc/passwd", "https://docs.example@evil.example/",
           "https://evil.example@docs.example/", "https://evil.example\\@docs.example/",
           "https://docs.example/\r\nx");
}

TEST(a_command_is_one_listed_program_even_to_a_shell)
{
    static const char rule[] = "{binaries: [git, grep]}";
    EXPECT(rule, ERR_NONE, "git status", " 'git' commit -m 'a; $(b) #1'\n", "grep \"^a.*b$\" *.c",
           "git log a#b");
    EXPECT(rule, ERR_DENIED, "rm -r x", "./git", "/tmp/git", "A=b git", "gitk");
    EXPECT(rule, ERR_INVALID, "", "git; rm x", "git && rm x", "git\nrm x", "git `rm x`", "git \"$(rm x)\"",
           "git > x", "git $'\\'' ; rm x #'", "git #'\nrm x\n'", "git \"$\\\n(rm x)\"", "git $[1]",
           "git <(rm x)");
}

TEST(each_value_of_an_argument_is_checked)
{
    static const struct {
        const char *rule, *json;
        enum error want;
    } cases[] = {
        { "{under: /in}", "{\"a\":[\"/in/a\",null],\"b\":\"/out\"}", ERR_NONE },
        { "{under: /in}", "{}", ERR_NONE },
        { "{under: /in}", "{\"a\":[\"/in/a\",[\"/out\"]]}", ERR_DENIED },
        { "{under: /in}", "{\"a\":\"/in/a\",\"A\":\"/out\"}", ERR_DENIED },
        { "{under: /in}", "{\"a\":{\"path\":\"/out\"}}", ERR_INVALID },
        { "{under: /in}", "{\"a\":1}", ERR_INVALID },
        { "{binaries: git}", "{\"a\":[\"git\",\"commit\",\"-m\",\"a; b\"]}", ERR_NONE },
        { "{binaries: git}", "{\"a\":[\"sh\",\"git\"]}", ERR_DENIED },
        { "{binaries: git}", "{\"a\":[]}", ERR_INVALID },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CLEANUP(arena_free) struct arena arena = { 0 };
        struct argument_refusal refusal;
        const struct policy *policy = policy_with(cases[i].rule);
        check_case("%s with %s", cases[i].rule, cases[i].json);
        CHECK_FAILS(arguments_check(policy->tools, value_of(&arena, cases[i].json), NULL, &arena, &refusal),
                    cases[i].want);
        policy_release(policy);
    }
}
