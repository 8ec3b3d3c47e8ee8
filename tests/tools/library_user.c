/* For test_library.py. Makes one call for each line of its input, which is a query, then pairs of
 * a field and its value, then "--" and the paths to print. Its arguments are the address, or
 * "-" for none, and options. The lines "keep ID", "unkeep ID", "held ID" and "lost MILLISECONDS"
 * are for the claims that are kept in the background. "watch-problems PATH" watches until there is
 * a finding of no node. */
#include <gpuroll.h>

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_field(const struct gpuroll_message *reply, const char *path)
{
    if (gpuroll_text(reply, path))
        printf(" %s", gpuroll_text(reply, path));
    else if (*gpuroll_word(reply, path).text)
        printf(" %s", gpuroll_word(reply, path).text);
    else if (!isnan(gpuroll_number(reply, path)))
        printf(" %.15g", gpuroll_number(reply, path));
    else
        printf(" [%zu]", gpuroll_count(reply, path));
}

static bool keep(struct gpuroll *client, const char *verb, const char *word)
{
    struct gpuroll_error error;
    if (strcmp(verb, "keep") == 0) {
        gpuroll_keep(client, word, &error);
        printf("%d\n", error.code);
    } else if (strcmp(verb, "unkeep") == 0) {
        gpuroll_unkeep(client, word);
        puts("0");
    } else if (strcmp(verb, "held") == 0) {
        printf("%d\n", gpuroll_is_held(client, word));
    } else if (strcmp(verb, "lost") == 0) {
        struct pollfd item = {.fd = gpuroll_lost_fd(client), .events = POLLIN};
        printf("%d", poll(&item, 1, (int)strtol(word, NULL, 10)));
        for (const char *id; (id = gpuroll_next_lost(client));)
            printf(" %s", id);
        putchar('\n');
    } else {
        return false;
    }
    fflush(stdout);
    return true;
}

static void print_problems(struct gpuroll *client, const char *path)
{
    struct gpuroll_error error;
    struct gpuroll_watch *watch = gpuroll_watch_open(client, NULL, &error);
    while (watch && !gpuroll_watch_problems(watch))
        gpuroll_watch_next(watch, -1, &error);
    if (watch)
        print_field(gpuroll_item(gpuroll_watch_problems(watch), "findings", 0), path);
    putchar('\n');
    gpuroll_watch_close(watch);
}

static void call(struct gpuroll *client, char *line)
{
    const char *query = strtok(line, " \n"), *fields[32] = {0};
    const char *word = strtok(NULL, " \n");
    if (word && keep(client, query, word))
        return;
    if (word && strcmp(query, "watch-problems") == 0) {
        print_problems(client, word);
        return;
    }
    for (size_t i = 0; i < 30 && word && strcmp(word, "--") != 0; word = strtok(NULL, " \n"))
        fields[i++] = word;

    struct gpuroll_error error;
    const struct gpuroll_message *reply = gpuroll_call(client, query, fields, &error);
    printf("%d%s%s", error.code, reply ? "" : " ", error.message);
    while (reply && (word = strtok(NULL, " \n")))
        print_field(reply, word);
    putchar('\n');
    fflush(stdout);
}

int main(int argc, char **argv)
{
    struct gpuroll_error error = {GPUROLL_INVALID, "name an address"};
    struct gpuroll *client = argc > 1 ? gpuroll_open(strcmp(argv[1], "-") != 0 ? argv[1] : NULL,
                                                     (const char *const *)argv + 2, &error)
                                      : NULL;
    if (!client)
        printf("%d %s\n", error.code, error.message);
    for (char line[1024]; client && fgets(line, sizeof(line), stdin);)
        call(client, line);
    gpuroll_close(client);
    return 0;
}
