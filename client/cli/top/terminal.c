#include "cli/top/terminal.h"

#include "base/text.h"

#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <string.h>
#include <term.h>
#include <unistd.h>
#include <wchar.h>

#define ESCAPE_DELAY_MS 50
#define DEFAULT (-1)

/* Each style's foreground and background, for terminals with 8 colours and with 256. */
static const struct {
    short few[2], many[2];
    attr_t with_colour, without;
} looks[STYLES] = {
    [STYLE_PLAIN] = {{DEFAULT, DEFAULT}, {DEFAULT, DEFAULT}, 0, 0},
    [STYLE_FAINT] = {{DEFAULT, DEFAULT}, {244, DEFAULT}, 0, 0},
    [STYLE_STRONG] = {{DEFAULT, DEFAULT}, {DEFAULT, DEFAULT}, A_BOLD, A_BOLD},
    [STYLE_HEADING] = {{COLOR_WHITE, COLOR_BLUE}, {252, 237}, 0, A_UNDERLINE},
    [STYLE_CHOSEN] = {{COLOR_BLACK, COLOR_CYAN}, {231, 25}, 0, A_REVERSE},
    [STYLE_ALARM] = {{COLOR_WHITE, COLOR_RED}, {231, 160}, A_BOLD, A_REVERSE | A_BOLD},
    [STYLE_GOOD] = {{COLOR_GREEN, DEFAULT}, {41, DEFAULT}, 0, 0},
    [STYLE_NOTICE] = {{COLOR_YELLOW, DEFAULT}, {214, DEFAULT}, 0, A_BOLD},
    [STYLE_BAD] = {{COLOR_RED, DEFAULT}, {196, DEFAULT}, A_BOLD, A_BOLD},
    [STYLE_LIGHT] = {{COLOR_BLUE, DEFAULT}, {26, DEFAULT}, 0, 0},
    [STYLE_MEDIUM] = {{COLOR_BLUE, DEFAULT}, {33, DEFAULT}, 0, 0},
    [STYLE_HEAVY] = {{COLOR_CYAN, DEFAULT}, {45, DEFAULT}, 0, 0},
    [STYLE_SHARED] = {{COLOR_MAGENTA, DEFAULT}, {171, DEFAULT}, 0, 0},
};

/* Running out of memory aborts, which must not leave the shell without echo. */
static void restore_on_abort(int signal_number)
{
    (void)signal_number;
    endwin();
}

static bool can_move_cursor(void)
{
    int status;
    if (setupterm(NULL, STDOUT_FILENO, &status) != OK)
        return false;
    bool can = tigetstr("cup") != NULL;
    del_curterm(cur_term);
    return can;
}

bool terminal_open(struct terminal *terminal, struct error *err)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return FAIL(err, ERR_INVALID, "top needs a terminal; in a script, use gpus or watch");
    setlocale(LC_CTYPE, "");
    *terminal = (struct terminal){can_move_cursor() ? newterm(NULL, stdout, stdin) : NULL,
                                  .unicode = text_equal(nl_langinfo(CODESET), "UTF-8")};
    if (!terminal->screen)
        return FAIL(err, ERR_INVALID, "top cannot draw on a terminal of type '%s'; check $TERM",
                    text_or(getenv("TERM"), ""));
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = restore_on_abort}, NULL);
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);

    terminal->colour = !*text_or(getenv("NO_COLOR"), "") && has_colors() && start_color() == OK &&
                       use_default_colors() == OK;
    for (int style = 0; terminal->colour && style < STYLES; style++) {
        const short *pair = COLORS >= 256 ? looks[style].many : looks[style].few;
        init_pair((short)(style + 1), pair[0], pair[1]);
    }
    return true;
}

void terminal_close(struct terminal *terminal)
{
    if (!terminal->screen)
        return;
    signal(SIGABRT, SIG_DFL);
    endwin();
    delscreen(TAKE(terminal->screen));
}

int terminal_key(void)
{
    static const int keys[][2] = {
        {ERR, PRESSED_NOTHING},         {KEY_UP, PRESSED_UP},
        {KEY_DOWN, PRESSED_DOWN},       {KEY_LEFT, PRESSED_LEFT},
        {KEY_RIGHT, PRESSED_RIGHT},     {KEY_PPAGE, PRESSED_PAGE_UP},
        {KEY_NPAGE, PRESSED_PAGE_DOWN}, {KEY_HOME, PRESSED_HOME},
        {KEY_END, PRESSED_END},         {KEY_ENTER, PRESSED_ENTER},
        {'\n', PRESSED_ENTER},          {'\033', PRESSED_ESCAPE},
        {'\177', PRESSED_BACKSPACE},    {KEY_BACKSPACE, PRESSED_BACKSPACE},
        {'\b', PRESSED_BACKSPACE},
    };
    int key = getch();
    for (size_t i = 0; i < ARRAY_LEN(keys); i++)
        if (key == keys[i][0])
            return keys[i][1];
    if (key == '\f')
        clearok(curscr, true);
    return key >= PRESSED_NOTHING ? PRESSED_OTHER : key;
}

void terminal_begin_frame(struct terminal *terminal)
{
    erase();
    getmaxyx(stdscr, terminal->height, terminal->width);
}

void terminal_end_frame(void)
{
    refresh();
}

/* Writes as much of `text` as fits before the column `end`, and returns the rest. */
static const char *put_before(struct pen *pen, enum style style, const char *text, int end)
{
    const struct terminal *terminal = pen->terminal;
    if (terminal->faded && style != STYLE_CHOSEN && style != STYLE_HEADING)
        style = STYLE_FAINT;
    attr_set(terminal->colour ? looks[style].with_colour : looks[style].without,
             (short)(terminal->colour ? style + 1 : 0), NULL);
    for (const char *next = text; *text; text = next) {
        wchar_t character;
        int after = pen->x + width_take_character(&next, &character);
        if (after > end)
            break;
        if (after <= terminal->width && move(pen->y, pen->x) == OK) {
            /* ncurses adds a combining character to the cell before the cursor. */
            if (terminal->unicode || character <= '~')
                addnwstr(&character, 1);
            else
                addnstr("??", after - pen->x);
        }
        pen->x = after;
    }
    return text;
}

void pen_put(struct pen *pen, enum style style, const char *text)
{
    put_before(pen, style, text, pen->terminal->width);
}

void pen_printf(struct pen *pen, enum style style, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    pen_put(pen, style, text);
}

void pen_fill(struct pen *pen, enum style style, const char *character, int end)
{
    for (int left = end - pen->x; left > 0; left--)
        put_before(pen, style, character, end);
}

void pen_field(struct pen *pen, enum style style, int width, const char *text)
{
    int end = pen->x + abs(width), needed = width_of_text(text);
    bool cut = needed > abs(width);
    if (width > 0)
        pen_fill(pen, style, " ", end - needed);
    put_before(pen, style, text, end - cut);
    if (cut)
        put_before(pen, style, pen->terminal->unicode ? "…" : "~", end);
    pen_fill(pen, style, " ", end);
}

void pen_wrap(struct pen *pen, enum style style, const char *text, int most_lines)
{
    int left = pen->x, width = pen->terminal->width;
    for (; most_lines > 0 && *text; most_lines--, pen->y++) {
        pen->x = left;
        const char *rest = put_before(pen, style, text, width);
        const char *blank =
            *rest && most_lines > 1 ? memrchr(text, ' ', (size_t)(rest - text)) : NULL;
        if (blank) {
            for (const char *moved = blank; moved < rest;)
                pen->x -= width_take_character(&moved, NULL);
            pen_fill(pen, style, " ", width);
        }
        text = blank ? blank + 1 : rest;
    }
    pen->x = left;
}
