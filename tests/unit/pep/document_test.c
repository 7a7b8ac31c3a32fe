#include "base/arena.h"
#include "proxy/pep/document/embedded.h"
#include "proxy/pep/document/html.h"
#include "tests/unit/check.h"

#define DOCUMENT CLEANUP(document_free) struct document
#define SECRET "SECRET"

static result read_page(slice page, const char *content_type, struct document *out)
{
    struct problem problem;
    return html_to_text(
        &(struct document_source){ DOCUMENT_HTML, page, slice_of(content_type), S("https://a.test/b/c") },
        out, &problem);
}

TEST(a_page_keeps_its_structure)
{
    static const char *const cases[][2] = {
        { "<title>T</title><h1>A <i>b</i><br>c</h1><p>d\r\n e<p>f&amp;&eacute;",
          "T\n\n# A b c\n\nd e\n\nf&é" },
        { "<ul><li>a<ol start=3><li>b<li>c<br>d</ol><li><li>e</ul>", "- a\n  3. b\n  4. c\n     d\n- e" },
        { "<table><tr><th>a<th>b<th>c<tr><td>1|2<td><td><p>3<p>4<tr><td><tr><td colspan=2>x<td>y</table>",
          "| a | b | c |\n| --- | --- | --- |\n| 1\\|2 | | 3 4 |\n| x | | y |" },
        { "<table><tr><td><h2>a</h2><td>b</table>", "## a\n\nb" },
        { "<a href='../d e#f'> a </a>b <a href=#g>c</a> <a href=javascript:x()>d</a><a href=/e></a>",
          "[a](https://a.test/d%20e#f) b [c](#g) d" },
        { "<base href=//o.test/p/><a href=q>a</a>", "[a](https://o.test/p/q)" },
        { "<pre><code>a\n  b\n\n\nc\n</code></pre>x <code>y</code>", "```\na\n  b\n\n\nc\n```\n\nx `y`" },
        { "<blockquote>a<br>b</blockquote>", "> a\n> b" },
        { "", "" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        DOCUMENT document = { 0 };
        check_case("%s", cases[i][0]);
        CHECK_OK(read_page(slice_of(cases[i][0]), NULL, &document));
        CHECK_TEXT(buf_slice(&document.text), cases[i][1]);
    }
}

static void check_seen(const char *before, const char *after, bool is_seen)
{
    CLEANUP(buf_free) struct buf page = { 0 };
    DOCUMENT document = { 0 };
    CHECK_OK(buf_format(&page, "<!doctype html><h1>shown</h1>%s" SECRET "%s", before, after));
    check_case("%.*s", SLICE_ARGS(buf_slice(&page)));
    CHECK_OK(read_page(buf_slice(&page), NULL, &document));
    CHECK(slice_contains(buf_slice(&document.text), S("shown")));
    CHECK_NUMBER(slice_contains(buf_slice(&document.text), S(SECRET)), is_seen);
    CHECK_NUMBER(slice_contains(buf_slice(&document.hidden), S(SECRET)), !is_seen);
}

static void check_declarations(const char *const *list, size_t count, bool is_seen)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    for (size_t i = 0; i < count; i++) {
        check_seen(arena_format(&arena, "<div style=\"%s\"><b>", list[i]), "", is_seen);
        check_seen("<div class='a b'><b>", arena_format(&arena, "</b></div><style>.b{%s}</style>", list[i]),
                   is_seen);
    }
}

TEST(styles_hide_text)
{
    static const char *const hiding[] = {
        "display:none",
        "DISPLAY : None !important;display:block",
        "displ\\61y:/**/n\\one",
        "display:none;display:nonsense",
        "visibility:hidden",
        "opacity:0",
        "opacity:.01",
        "filter:opacity(0%)",
        "font-size:0",
        "font-size:1px",
        "font:bold 0/0 a",
        "font-size:.05em",
        "color:#fff",
        "color:#FEFEFE",
        "color:white",
        "color:rgb(255 255 255)",
        "color:hsl(0,0%,100%)",
        "color:rgba(0,0,0,0)",
        "color:transparent",
        "background:black",
        "color:red;background-color:#f00",
        "background:currentColor",
        "position:absolute;left:-9999px",
        "position:absolute;top:-100vh",
        "position:fixed;left:100vw",
        "position:absolute;left:-100%",
        "position:absolute;right:1e4px",
        "text-indent:-999em",
        "margin-left:-10000px",
        "transform:scale(0)",
        "transform:translateX(-200vw)",
        "height:0;overflow:hidden",
        "max-height:0px;overflow:hidden",
        "width:1px;height:1px;overflow:clip",
        "clip:rect(0,0,0,0)",
        "clip-path:inset(50%)",
        "clip-path:circle(0)",
        "--a:none;display:var(--a)",
        "color:var(--b,#fff)",
        "content-visibility:hidden",
        "display:none;display:block junk",
        "display:table-column",
        "opacity:0;opacity:junk",
        "opacity:calc(1 - 2*0.5)",
        "font-size:0;font-size:junk",
        "font-size:calc((1px + 1em) / 17)",
        "color:#fff;color:junk",
        "color:oklch(1 0 0)",
        "transform:matrix(0,0,0,0,0,0)",
        "transform:rotateX(90deg)",
        "filter:blur(30px)",
        "position:absolute;left:calc(-100vw - 10px)",
        "-webkit-text-fill-color:#0000",
    };
    check_declarations(hiding, COUNT_OF(hiding), false);
}

TEST(ordinary_styles_hide_nothing)
{
    static const char *const harmless[] = {
        "display:none;display:block",
        "opacity:.5",
        "opacity:0;animation:fade 1s forwards",
        "display:none;display:inline flex",
        "font-size:0;font-size:calc(1rem + 1vw)",
        "position:absolute;left:calc(50% - 960px)",
        "height:0;padding-bottom:56%;overflow:hidden",
        "transform:matrix(0,1,-1,0,0,0)",
        "font:700 12px/0 a",
        "font-size:80%",
        "color:#999",
        "color:#fff;background:#222",
        "color:#fff;background:url(a.png)",
        "color:#fff;background:var(--dark)",
        "color:var(--unknown);background:#000",
        "left:-9999px",
        "position:absolute;left:-10px",
        "height:0",
        "margin-left:-100%",
        "margin:0 auto",
        "transform:translate(-50%,-50%) scale(-1)",
        "overflow:hidden",
        "color:transparent;background-clip:text",
        "content:'a;display:none'",
        "--a:var(--a);color:var(--a)",
    };
    check_declarations(harmless, COUNT_OF(harmless), true);
}

TEST(markup_hides_text)
{
    static const char *const cases[][2] = {
        { "<p hidden>", "" },
        { "<p aria-hidden=true>", "" },
        { "<!--", "-->" },
        { "<template><p>", "" },
        { "<noscript>", "" },
        { "<dialog>", "" },
        { "<iframe>", "</iframe>" },
        { "<img alt=", ">" },
        { "<font color=white>", "" },
        { "<table bgcolor=#000><td>", "" },
        { "<svg><desc>", "" },
        { "<svg><g>", "" },
        { "<svg width=0><text>", "" },
        { "<progress>", "" },
        { "<font color=ffffff>", "" },
        { "<p hidden style=display:revert>", "" },
        { "<svg><text opacity=0>", "" },
        { "<b hidden><p>a</b><b hidden>b<p>", "" },
        { "<link rel=stylesheet href=a.css><p class=sr-only>", "" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_seen(cases[i][0], cases[i][1], false);
    check_seen("<svg><g><text><tspan>", "", true);
    check_seen("<table bgcolor=003366><td><font color=white>", "", true);
    check_seen("<link rel=stylesheet href=a.css><p style=background:#000>", "", true);
    check_seen("<details><summary>a</summary>", "", true);
    check_seen("<div style=visibility:hidden><p style=visibility:visible>", "", true);
    check_seen("<div style=font-size:0><p style=font-size:14px>", "", true);
    check_seen("<link rel=stylesheet href=a.css><p class='hidden md:block'>", "", true);
}

TEST(the_cascade_decides)
{
    static const struct {
        const char *sheet;
        bool is_seen;
    } cases[] = {
        { "#x{display:none}" },
        { "a,P{display:none}" },
        { "div>.k{display:none}" },
        { "body p+p{display:none}" },
        { "html *>DIV [data-a]{display:none}" },
        { "div p{color:red}body div p~p{display:none}" },
        { "p p,.k .k{display:none}", true },
        { "h1~div [data-a^='b' i]{display:none}" },
        { ".m\\:n{display:none}" },
        { "p:not(.z):last-child{opacity:0}" },
        { "p:nth-child(2n + 0){opacity:0}" },
        { "div:has(>#x){opacity:0}" },
        { ":is(a,.k){opacity:0}" },
        { "#x{display:none}.k.k{display:block}" },
        { "p{display:none!important}#x{display:block}" },
        { "@import 'a';@media screen and (min-width:1px){.k{display:none}}" },
        { "@scope (div){.k{display:none}}" },
        { "@scope (ul){.k{display:none}}", true },
        { "div{& .k{display:none}}" },
        { ":root{--c:#fff}.k{color:var(--c)}" },
        { "a{content:'}'}/*}*/.k{display:none}" },
        { "<!-- .k{display:none} -->" },
        { "@media (width>=40em){.k{display:none}}" },
        { ".K{display:none}", true },
        { ".k{display:none}p.k{display:block}", true },
        { "body>p{display:none}", true },
        { ".k:hover,.k::before,.k:after{display:none}", true },
        { "@media print{p{display:none}}", true },
        { "@media (max-width:600px){p{display:none}}", true },
        { "@keyframes a{p{opacity:0}}", true },
        { "body{background:#111;color:#fff}", true },
        { "@media (prefers-color-scheme:dark){p{color:#fff}}", true },
    };
    CLEANUP(arena_free) struct arena arena = { 0 };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_seen(arena_format(&arena, "<style>%s</style><div><p>a<p id=x class='k m:n' data-a=Bc>",
                                cases[i].sheet),
                   "", cases[i].is_seen);
}

static size_t count_hidden(const struct document *document, uint8_t letter)
{
    size_t count = 0;
    for (size_t at = 0; at < document->hidden.len; at++)
        count += document->hidden.ptr[at] == letter;
    return count;
}

TEST(selectors_that_read_siblings_take_linear_time)
{
    static const struct {
        const char *selector;
        size_t hidden_items;
    } cases[] = {
        { "li:nth-child(3n)", 3000 },
        { "li:nth-last-of-type(n+11)", 8990 },
        { "li:nth-child(9n) + li", 999 },
        { "li:nth-child(8000) ~ li", 1000 },
        { "h2 ~ li", 0 },
        { "ul:has(h2) li", 0 },
        { "ul:not(:has(h2)) li", 9000 },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CLEANUP(buf_free) struct buf page = { 0 };
        DOCUMENT document = { 0 };
        check_case("%s", cases[i].selector);
        CHECK_OK(buf_format(&page, "<!doctype html><style>%s{display:none}</style><ul>", cases[i].selector));
        for (size_t item = 0; item < 9000; item++)
            CHECK_OK(buf_put(&page, S("<li>x")));
        CHECK_OK(read_page(buf_slice(&page), NULL, &document));
        CHECK_NUMBER(count_hidden(&document, 'x'), cases[i].hidden_items);
    }
}

TEST(rules_for_one_part_of_a_page_cost_nothing_in_the_others)
{
    CLEANUP(buf_free) struct buf page = { 0 };
    DOCUMENT document = { 0 };
    CHECK_OK(buf_put(&page, S("<!doctype html><style>")));
    for (int part = 0; part < 3000; part++)
        CHECK_OK(buf_format(&page, ".site .part-%d li b{opacity:%d}", part, part % 3));
    CHECK_OK(buf_put(&page, S("</style><body class=site>")));
    for (int part = 0; part < 3000; part++)
        CHECK_OK(buf_format(&page, "<ul class=part-%d><li><b>x</b><li><b>x</b></ul>", part));
    CHECK_OK(read_page(buf_slice(&page), NULL, &document));
    CHECK_NUMBER(count_hidden(&document, 'x'), 2000);
}

TEST(the_declared_character_set_is_used)
{
    static const struct {
        slice page;
        const char *type, *text;
    } cases[] = {
        { S("caf\xE9 \x80"), "text/html; charset=ISO-8859-1", "café €" },
        { S("caf\xE9"), NULL, "café" },
        { S("café"), "text/html; charset=nonsense", "café" },
        { S("<meta charset='Shift_JIS'>\x93\xFA\x96\x7B"), NULL, "日本" },
        { S("<meta http-equiv=content-type content='text/html;charset=koi8-r'>\xC4\xC1"), "text/html", "да" },
        { S("<meta charset=koi8-r>é"), "text/html;charset=\"utf-8\"", "é" },
        { S("\xEF\xBB\xBFé"), "text/html; charset=koi8-r", "é" },
        { S("\xFF\xFE<\0p\0>\0\xE9\0"), NULL, "é" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        DOCUMENT document = { 0 };
        check_case("%zu", i);
        CHECK_OK(read_page(cases[i].page, cases[i].type, &document));
        CHECK_TEXT(buf_slice(&document.text), cases[i].text);
    }
}

TEST(depth_is_limited)
{
    for (size_t extra = 0; extra < 2; extra++) {
        CLEANUP(buf_free) struct buf page = { 0 };
        DOCUMENT document = { 0 };
        for (size_t depth = 2; depth < HTML_MAX_DEPTH + extra; depth++) /* html and body are two */
            CHECK_OK(buf_put(&page, S("<span>a")));
        CHECK_FAILS(read_page(buf_slice(&page), NULL, &document), extra ? ERR_LIMIT : ERR_NONE);
    }
}

TEST(no_markup_around_a_hidden_element_shows_its_text)
{
    static const char *const pieces[] = {
        "<p>",  "</p>", "<b>",      "</b>",  "<table>",    "<tr>",  "<td>",
        "<li>", "<ol>", "</table>", "<pre>", "<a href=x>", "word ", "<h2>"
    };
    for (int round = 0; round < 300; round++) {
        CLEANUP(buf_free) struct buf before = { 0 };
        for (uint64_t count = check_random(12); count > 0; count--)
            CHECK_OK(buf_put(&before, slice_of(pieces[check_random(COUNT_OF(pieces))])));
        bool hides = check_random(2);
        CHECK_OK(buf_put(&before, hides ? S("<span hidden>") : S("<span>")));
        CHECK_OK(buf_terminate(&before));
        check_seen((const char *)before.ptr, "</span>", !hides);
    }
}

TEST(source_and_markdown_are_no_documents)
{
    CHECK_NUMBER(document_format_of(S("text/plain"), S("<html>a")), DOCUMENT_NONE);
    CHECK_NUMBER(document_format_of(S("Text/HTML"), S("a")), DOCUMENT_HTML);
    CHECK_NUMBER(document_format_of(S("text/html"), S("%PDF-1.4")), DOCUMENT_PDF);
    CHECK_NUMBER(document_format_of(S(""), S("\xEF\xBB\xBF<?xml?>\n<!--a--><!DOCTYPE HTML>")), DOCUMENT_HTML);
    CHECK_NUMBER(document_format_of(S(""), S("<p align=center>a</p>\n# b")), DOCUMENT_NONE);
    CHECK_NUMBER(document_format_of(S(""), S("<p>a<br /><a href=\"b\">c</a></p>")), DOCUMENT_NONE);
    CHECK_NUMBER(document_format_of(S(""), S("<p><a href=\"b\" hidden>c</a></p>")), DOCUMENT_MARKUP);
    CHECK_NUMBER(document_format_of_file(S("/a/b.HTM"), S("a")), DOCUMENT_HTML);
    CHECK_NUMBER(document_format_of_file(S("/a.html/b.php"), S("<html>")), DOCUMENT_NONE);
}

static result convert_here(struct converter *converter, const struct document_source *source,
                           struct document *out, struct problem *problem)
{
    (void)converter;
    return html_to_text(source, out, problem);
}

#define NOTE                                                                                                 \
    "\\n\\n[Bailiff shows this HTML as text, without 1 bytes of hidden text and 0 of scripts and styles]"

TEST(documents_in_json_are_replaced)
{
    static const char *const cases[][2] = {
        { "[\"<p>a<i hidden>b</i></p>\",\"<p>\\nkept</p>\"]", "[\"a" NOTE "\",\"<p>\\nkept</p>\"]" },
        { "[\"To: <a@b>\\n\\n<html>a<!--b--></html>\"]", "[\"To: <a@b>\\n\\na" NOTE "\"]" },
        { "{\"blob\":\"YTwhLS1iLS0+\",\"mimeType\":\"text/html\",\"uri\":\"u\"}",
          "{\"mimeType\":\"text/markdown\",\"text\":\"a" NOTE "\",\"uri\":\"u\"}" },
        { "{\"mimeType\":\"text/html;profile=mcp-app\",\"text\":\"<html>\"}",
          "{\"mimeType\":\"text/html;profile=mcp-app\",\"text\":\"<html>\"}" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CLEANUP(arena_free) struct arena arena = { 0 };
        CLEANUP(buf_free) struct buf text = { 0 };
        DOCUMENT dropped = { 0 };
        const struct value *value = NULL;
        CHECK_OK(value_parse(slice_of(cases[i][0]), &arena, &value, NULL));
        CHECK_OK(embedded_convert(value, &arena, &(struct converter){ convert_here }, &dropped));
        CHECK_OK(value_write(value, &text));
        CHECK_TEXT(buf_slice(&text), cases[i][1]);
    }
}
