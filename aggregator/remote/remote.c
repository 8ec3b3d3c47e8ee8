#include "remote/remote.h"

#include "base/text.h"
#include "base/units.h"
#include "wire/address.h"

#include <curl/curl.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define POLL_MS 100
#define CONNECT_TIMEOUT_MS 5000L

struct remote {
    struct arena *arena;
    struct remote_tls tls;
    int stop_fd;
    CURLM *multi;
    CURL *easy;

    /* Of the latest request. */
    const struct remote_request *request;
    struct remote_reply reply;
    mono_ns heard_at;
    char *buffer;
    size_t size, capacity;
    char failure[CURL_ERROR_SIZE];
};

struct remote_tls remote_tls_read(struct config_group *group)
{
    struct remote_tls tls = {0};
    config_string(group, "ca_file", &tls.ca_file);
    config_string(group, "certificate_file", &tls.certificate_file);
    config_string(group, "key_file", &tls.key_file);
    if (tls.key_file && !tls.certificate_file)
        config_reject(group, "key_file", "it needs a certificate_file too");
    return tls;
}

struct remote_tls remote_tls_copy(struct arena *arena, struct remote_tls tls)
{
    return (struct remote_tls){.ca_file = arena_strdup(arena, tls.ca_file),
                               .certificate_file = arena_strdup(arena, tls.certificate_file),
                               .key_file = arena_strdup(arena, tls.key_file)};
}

bool remote_tls_equal(struct remote_tls a, struct remote_tls b)
{
    return text_equal(a.ca_file, b.ca_file) && text_equal(a.certificate_file, b.certificate_file) &&
           text_equal(a.key_file, b.key_file);
}

const char *remote_url_read(struct arena *arena, struct config_group *group, const char *key,
                            const char *url)
{
    const char *host = text_or(text_after(url, "https://"), text_after(url, "http://"));
    size_t length = strlen(url);
    if (host && strcspn(host, "/") && !strpbrk(host, "@?# "))
        return arena_strndup(arena, url, length - (url[length - 1] == '/'));
    config_reject(group, key, "expected a URL such as \"https://host:port\"");
    return url;
}

bool remote_url_is_private(const char *url)
{
    AUTO(arena) arena = arena_new();
    struct error err;
    const char *plain = text_after(url, "http://");
    return !plain ||
           endpoint_check_reach(arena_printf(arena, "tcp://%.*s", (int)strcspn(plain, "/"), plain),
                                false, &err);
}

char *remote_escape(struct arena *arena, const char *text)
{
    char *escaped = curl_easy_escape(NULL, text, 0), *copy = arena_strdup(arena, escaped);
    curl_free(escaped);
    return copy;
}

char *remote_json_text(struct arena *arena, const json_t *json)
{
    size_t size = json_dumpb(json, NULL, 0, JSON_COMPACT);
    char *text = arena_alloc(arena, size + 1);
    json_dumpb(json, text, size, JSON_COMPACT);
    return text;
}

static void start_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

struct remote *remote_new(struct remote_tls tls, int stop_fd)
{
    struct arena *arena = arena_new();
    struct remote *remote = ARENA_NEW(arena, struct remote);
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    *remote = (struct remote){arena,
                              {arena_strdup(arena, tls.ca_file),
                               arena_strdup(arena, tls.certificate_file),
                               arena_strdup(arena, tls.key_file)},
                              stop_fd,
                              curl_multi_init(),
                              .easy = curl_easy_init()};
    return remote;
}

void remote_free(struct remote *remote)
{
    if (!remote)
        return;
    curl_easy_cleanup(remote->easy);
    curl_multi_cleanup(remote->multi);
    free(remote->buffer);
    arena_free(remote->arena);
}

static bool end(struct remote *remote, enum remote_outcome outcome, const char *failure)
{
    remote->reply.outcome = outcome;
    remote->reply.failure = failure;
    return false;
}

static bool append(struct remote *remote, const char *data, size_t size)
{
    if (remote->size + size > remote->request->max_bytes)
        return end(remote, REMOTE_TOO_LARGE, "its answer is too large");
    if (remote->size + size >= remote->capacity) {
        remote->capacity = 2 * (remote->size + size) + 1;
        remote->buffer = xrealloc(remote->buffer, remote->capacity);
    }
    memcpy(remote->buffer + remote->size, data, size);
    remote->size += size;
    remote->buffer[remote->size] = '\0';
    return true;
}

static bool take_lines(struct remote *remote, const char *data, size_t size)
{
    const struct remote_request *request = remote->request;
    const char *stop = data + size;
    for (const char *newline; (newline = memchr(data, '\n', (size_t)(stop - data)));
         data = newline + 1) {
        if (!append(remote, data, (size_t)(newline - data)))
            return false;
        if (remote->size && !request->take_line(request->context, remote->buffer, remote->size))
            return end(remote, REMOTE_GIVEN_UP, "it was given up");
        remote->size = 0;
    }
    return append(remote, data, (size_t)(stop - data));
}

static size_t take_body(char *data, size_t one, size_t size, void *context)
{
    struct remote *remote = context;
    curl_easy_getinfo(remote->easy, CURLINFO_RESPONSE_CODE, &remote->reply.status);
    bool taken = remote->request->take_line && remote->reply.status == 200
                     ? take_lines(remote, data, one * size)
                     : append(remote, data, one * size);
    remote->heard_at = clock_now();
    return taken ? size : 0;
}

static size_t take_header(char *data, size_t one, size_t size, void *context)
{
    static const char name[] = "Retry-After:";
    struct remote *remote = context;
    AUTO(arena) arena = arena_new();
    char *line = arena_strndup(arena, data, one * size);
    uint64_t seconds;
    if (strncasecmp(line, name, strlen(name)) == 0 &&
        text_to_u64(text_trim(line + strlen(name)), 10, &seconds))
        remote->reply.retry_after = seconds < HOUR / SECOND ? (mono_ns)seconds * SECOND : HOUR;
    return size;
}

/* The libcurl in the tarball and the RPMs cannot know where this distribution keeps them. */
static const char *find_system_authorities(void)
{
    static const char *const files[] = {
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* RHEL and Fedora */
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian and Ubuntu */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    };
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        if (access(files[i], R_OK) == 0)
            return files[i];
    return NULL;
}

/* The caller frees the headers once the request has ended. */
static struct curl_slist *prepare(struct remote *remote, const struct remote_request *request)
{
    AUTO(arena) arena = arena_new();
    struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    if (request->authorization)
        headers = curl_slist_append(
            headers, arena_printf(arena, "Authorization: %s", request->authorization));
    if (request->body)
        headers = curl_slist_append(headers,
                                    arena_printf(arena, "Content-Type: %s", request->content_type));
    CURL *easy = remote->easy;
    curl_easy_reset(easy);
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    if (request->body)
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->body);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "gpuroll/" GPUROLL_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)clock_timeout_ms(0, request->timeout));
    const char *authorities = remote->tls.ca_file ? remote->tls.ca_file : find_system_authorities();
    if (authorities) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, authorities);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(easy, CURLOPT_SSLCERT, remote->tls.certificate_file);
    curl_easy_setopt(easy, CURLOPT_SSLKEY, remote->tls.key_file);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, remote->failure);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, remote);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, remote);
    return headers;
}

static bool is_about_certificates(CURLcode code, const char *message)
{
    /* A server's alert about our certificate has no code of its own. */
    return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CERTPROBLEM ||
           code == CURLE_SSL_CACERT_BADFILE || strstr(message, "certificate") ||
           strstr(message, " alert ");
}

static void take_result(struct remote *remote, CURLcode code)
{
    curl_easy_getinfo(remote->easy, CURLINFO_RESPONSE_CODE, &remote->reply.status);
    if (code == CURLE_OK || remote->reply.failure)
        return;
    end(remote,
        is_about_certificates(code, remote->failure) ? REMOTE_CERTIFICATE : REMOTE_UNREACHABLE,
        *remote->failure ? text_clean(text_trim(remote->failure)) : curl_easy_strerror(code));
}

/* False once the request has ended. */
static bool advance(struct remote *remote)
{
    const struct remote_request *request = remote->request;
    int count;
    curl_multi_perform(remote->multi, &count);
    const CURLMsg *done = curl_multi_info_read(remote->multi, &count);
    if (done) {
        take_result(remote, done->data.result);
        return false;
    }
    if (request->silence && clock_now() - remote->heard_at > request->silence)
        return end(remote, REMOTE_UNREACHABLE, "the connection has gone silent");
    struct curl_waitfd stop = {.fd = remote->stop_fd, .events = CURL_WAIT_POLLIN};
    curl_multi_wait(remote->multi, &stop, 1, POLL_MS, NULL);
    return (!stop.revents && (!request->is_wanted || request->is_wanted(request->context))) ||
           end(remote, REMOTE_GIVEN_UP, "it was given up");
}

struct remote_reply remote_call(struct remote *remote, const struct remote_request *request)
{
    /* One large answer should not hold its memory for good. */
    if (remote->capacity > MIB) {
        free(TAKE(remote->buffer));
        remote->capacity = 0;
    }
    remote->request = request;
    remote->reply = (struct remote_reply){0};
    remote->heard_at = clock_now();
    remote->size = 0;
    remote->failure[0] = '\0';
    struct curl_slist *headers = prepare(remote, request);
    curl_multi_add_handle(remote->multi, remote->easy);
    while (advance(remote))
        continue;
    curl_multi_remove_handle(remote->multi, remote->easy);
    curl_slist_free_all(headers);
    remote->reply.body = remote->size ? remote->buffer : "";
    remote->reply.size = remote->size;
    return remote->reply;
}
