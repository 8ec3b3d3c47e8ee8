#include "unit.h"

#include "net/flood_guard.h"

#include <arpa/inet.h>

enum {
    PEERS = 4,
    MESSAGES = 50,
    PATIENCE_MS = 30000
};

static void await(zsock_t *socket)
{
    zmq_pollitem_t item = {.socket = zsock_resolve(socket), .events = ZMQ_POLLIN};
    assert_int_equal(zmq_poll(&item, 1, PATIENCE_MS), 1);
}

/* Speaks ZMTP 3 as a PUSH, and returns once each of its messages, the byte `name`, is queued. */
static void speak(int peer, int port, char name)
{
    static const char greeting[64] = "\377\0\0\0\0\0\0\0\1\177\3\0NULL",
                      ready[] = "\4\32\5READY\13Socket-Type\0\0\0\4PUSH";
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    char theirs[sizeof(greeting) + sizeof(ready) - 1], messages[MESSAGES][3];
    for (size_t i = 0; i < MESSAGES; i++)
        memcpy(messages[i], (char[]){0, 1, name}, 3);
    assert_int_equal(connect(peer, (struct sockaddr *)&address, sizeof(address)), 0);
    assert_int_equal(write(peer, greeting, sizeof(greeting)), sizeof(greeting));
    assert_int_equal(write(peer, ready, sizeof(ready) - 1), sizeof(ready) - 1);
    assert_int_equal(recv(peer, theirs, sizeof(theirs), MSG_WAITALL), sizeof(theirs));
    assert_int_equal(write(peer, messages, sizeof(messages)), sizeof(messages));
    /* libzmq answers a ping before it hands on what came with it, so it takes a second one. */
    static const char ping[] = "\4\7\4PING\0\0", pong[] = "\4\5\4PONG";
    for (int i = 0; i < 2; i++) {
        assert_int_equal(write(peer, ping, sizeof(ping) - 1), sizeof(ping) - 1);
        assert_int_equal(recv(peer, theirs, sizeof(pong) - 1, MSG_WAITALL), sizeof(pong) - 1);
    }
}

static void await_closing(int fd)
{
    for (int waited = 0; fcntl(fd, F_GETFD) >= 0; waited++) {
        assert_true(waited < PATIENCE_MS);
        zclock_sleep(1);
    }
}

TEST(nothing_is_admitted_from_any_cut_connection_of_a_descriptor)
{
    zsock_t *listener = zsock_new(ZMQ_PULL);
    int port = zsock_bind(listener, "tcp://127.0.0.1:*"), peers[PEERS], first_fd = -1;
    const char *endpoints[SERVICES] = {zsock_endpoint(listener), "ipc://a", "ipc://b"};
    struct flood_guard *guard = flood_guard_new(endpoints, false);
    for (size_t i = 0; i < PEERS; i++)
        peers[i] = socket(AF_INET, SOCK_STREAM, 0);

    /* Each but the last is cut at its first message, and the next takes over its descriptor. */
    size_t admitted[PEERS] = {0}, dropped = 0;
    for (int newest = 0; newest < PEERS; newest++) {
        speak(peers[newest], port, (char)newest);
        bool last = newest == PEERS - 1;
        while (admitted[newest] < (last ? MESSAGES : 1)) {
            struct frames frames;
            await(listener);
            assert_true(frames_receive(listener, &frames));
            int name = frames_get(&frames, 0).data[0], fd = zmq_msg_get(frames.parts, ZMQ_SRCFD);
            first_fd = first_fd < 0 ? fd : first_fd;
            assert_int_equal(fd, first_fd);
            bool admits = flood_guard_admits(guard, SERVICE_REPORTS, &frames);
            assert_int_equal(admits, name == newest);
            admitted[name] += admits;
            dropped += name < newest - 1;
            if (admits && !last) {
                flood_guard_cut(guard, SERVICE_REPORTS, &frames);
                await_closing(fd);
            }
            frames_close(&frames);
        }
    }
    assert_int_equal(flood_guard_cuts(guard), PEERS - 1);
    assert_true(dropped > 0); /* Else no message had outlived a second cut. */

    for (size_t i = 0; i < PEERS; i++)
        close(peers[i]);
    zsock_destroy(&listener);
    flood_guard_free(guard);
    /* libzmq closes in the background, which would free lower descriptors during the next test. */
    zsys_shutdown();
}

static int receive_from(zsock_t *listener, struct frames *frames, char name)
{
    await(listener);
    assert_true(frames_receive(listener, frames));
    assert_int_equal(frames_get(frames, 0).data[0], name);
    return zmq_msg_get(frames->parts, ZMQ_SRCFD);
}

TEST(a_message_that_outlives_its_connection_gets_no_other_cut)
{
    zsock_t *listener = zsock_new(ZMQ_PULL);
    int port = zsock_bind(listener, "tcp://127.0.0.1:*");
    const char *endpoints[SERVICES] = {zsock_endpoint(listener), "ipc://a", "ipc://b"};
    struct flood_guard *guard = flood_guard_new(endpoints, false);
    int first = socket(AF_INET, SOCK_STREAM, 0), second = socket(AF_INET, SOCK_STREAM, 0);

    struct frames old, frames;
    speak(first, port, 'a');
    int fd = receive_from(listener, &old, 'a');
    assert_true(flood_guard_admits(guard, SERVICE_REPORTS, &old));
    shutdown(first, SHUT_RDWR);
    await_closing(fd);
    speak(second, port, 'b');
    flood_guard_cut(guard, SERVICE_REPORTS, &old);
    assert_false(flood_guard_knows_connection(guard, SERVICE_REPORTS, &old));
    assert_int_equal(flood_guard_cuts(guard), 0);
    frames_close(&old);

    /* Once the queue has been empty, a message on that descriptor must be the second peer's. */
    for (; frames_receive(listener, &frames); frames_close(&frames))
        continue;
    flood_guard_note_drained(guard, SERVICE_REPORTS);
    assert_int_equal(write(second, "\0\1b", 3), 3);
    assert_int_equal(receive_from(listener, &frames, 'b'), fd);
    assert_true(flood_guard_knows_connection(guard, SERVICE_REPORTS, &frames));
    flood_guard_cut(guard, SERVICE_REPORTS, &frames);
    assert_int_equal(flood_guard_cuts(guard), 1);
    frames_close(&frames);

    close(first);
    close(second);
    zsock_destroy(&listener);
    flood_guard_free(guard);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(nothing_is_admitted_from_any_cut_connection_of_a_descriptor),
        CASE(a_message_that_outlives_its_connection_gets_no_other_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
