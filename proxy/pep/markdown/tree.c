#include "proxy/pep/markdown/tree.h"

#include <cmark-gfm-core-extensions.h>
#include <pthread.h>
#include <setjmp.h>

#define MAX_MEMORY (96 * MIB)
#define MAX_MARKS 8192 /* in one paragraph */

/* cmark's allocator has no context and must not return NULL, so running out jumps out of the parser. */
static _Thread_local struct heap {
    struct arena *arena;
    size_t used;
    jmp_buf exhausted;
} *heap;

struct block {
    _Alignas(max_align_t) size_t size;
};

static void *heap_take(size_t count, size_t size)
{
    size_t room = MAX_MEMORY - size_min(heap->used, MAX_MEMORY);
    struct block *block = NULL;
    if (size == 0 || count <= room / size)
        block = arena_zeroed(heap->arena, 1, sizeof *block + count * size);
    if (!block)
        longjmp(heap->exhausted, 1);
    block->size = count * size;
    heap->used += sizeof *block + block->size;
    return block + 1;
}

static void *heap_resize(void *old, size_t size)
{
    size_t had = old ? ((struct block *)old - 1)->size : 0;
    if (old && size <= had)
        return old;
    void *grown = heap_take(1, size_max(size, 2 * had));
    return old ? memcpy(grown, old, had) : grown;
}

static void heap_give(void *memory)
{
    (void)memory;
}

static cmark_mem allocator = { heap_take, heap_resize, heap_give };

/* The parser's time grows with the square of the brackets and emphasis marks in one paragraph, and of the
 * containers that one line opens. */
static bool is_tangled(slice text)
{
    uint64_t work = 0, marks = 0, openers = 0;
    bool is_blank = true, in_margin = true;
    for (size_t i = 0; i < text.len && openers <= MARKDOWN_MAX_DEPTH; i++) {
        uint8_t byte = text.ptr[i];
        bool is_next_spaced = i + 1 < text.len && (text.ptr[i + 1] == ' ' || text.ptr[i + 1] == '\t');
        if (byte == '\n') {
            marks = is_blank ? 0 : marks;
            is_blank = in_margin = true;
            openers = 0;
        } else if (byte == '\r') {
            in_margin = true;
        } else if (byte != ' ' && byte != '\t') {
            bool is_in_word = i > 0 && i + 1 < text.len && ascii_is_alnum(text.ptr[i - 1]) &&
                              ascii_is_alnum(text.ptr[i + 1]);
            is_blank = false;
            in_margin &= ascii_is_digit(byte) || slice_find_byte(S(">-+*.)"), byte) != NOT_FOUND;
            openers += in_margin && (byte == '>' || is_next_spaced);
            if (byte == '[' || byte == '<' || byte == '*' || (byte == '_' && !is_in_word))
                work += 2 * marks++;
        }
    }
    return openers > MARKDOWN_MAX_DEPTH || work > (uint64_t)MAX_MARKS * MAX_MARKS;
}

static bool is_too_deep(cmark_node *node, unsigned depth)
{
    for (cmark_node *child = cmark_node_first_child(node); child; child = cmark_node_next(child))
        if (depth == MARKDOWN_MAX_DEPTH || is_too_deep(child, depth + 1))
            return true;
    return false;
}

/* Getters copy a node's text on first use, which must happen while there is a heap. */
static void settle(cmark_node *node)
{
    cmark_node_get_literal(node);
    cmark_node_get_url(node);
    cmark_node_get_title(node);
    cmark_node_get_fence_info(node);
    for (cmark_node *child = cmark_node_first_child(node); child; child = cmark_node_next(child))
        settle(child);
}

/* Strikethrough and bare URLs stay text: their extensions write to a table that all threads share. */
static cmark_node *parse(slice text)
{
    cmark_parser *parser =
        cmark_parser_new_with_mem(CMARK_OPT_VALIDATE_UTF8 | CMARK_OPT_FOOTNOTES, &allocator);
    cmark_parser_attach_syntax_extension(parser, cmark_find_syntax_extension("table"));
    cmark_parser_attach_syntax_extension(parser, cmark_find_syntax_extension("tasklist"));
    cmark_parser_feed(parser, text.len ? (const char *)text.ptr : "", text.len);
    cmark_node *root = cmark_parser_finish(parser);
    if (is_too_deep(root, 0))
        return NULL;
    settle(root);
    return root;
}

result markdown_parse(slice text, struct arena *arena, cmark_node **out, struct problem *problem)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, cmark_gfm_core_extensions_ensure_registered);
    struct heap own = { arena };
    *out = NULL;
    heap = &own;
    if (setjmp(own.exhausted) == 0)
        *out = is_tangled(text) ? NULL : parse(text);
    heap = NULL;
    if (*out)
        return OK;
    return problem_set(problem, ERR_LIMIT,
                       "the Markdown is too tangled: it nests over %d deep, has over %d of [ < * _ with no "
                       "blank line between, or needs over %zu MiB to parse",
                       MARKDOWN_MAX_DEPTH, MAX_MARKS, MAX_MEMORY / MIB);
}
