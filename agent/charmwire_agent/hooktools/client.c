// A hook tool's process: `client SOCKET CALLER TOOL [ARGUMENT ...]`. server.py describes what it says to the agent.
// client.py is the same program, for where this one was not built. Only this one can also be a launcher's interpreter.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#ifndef O_PATH
#define O_PATH O_RDONLY
#endif
#define MAX_FILE_BYTES (64 << 20)

typedef struct { char *data; size_t size; } Buffer;

// Standard input can be read only once, so the last input is kept for the next try.
static Buffer request, frame, bookmark, input, input_path;
static int agent, here, output = 1;
static double started;

static void fail(const char *verb, const char *subject) {
    dprintf(2, "ERROR cannot %s %s: %s\n", verb, subject, strerror(errno));
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Leaves a NUL after the data, so that a path can be used as it is.
static void resize(Buffer *buffer, size_t size) {
    if (!(buffer->data = realloc(buffer->data, size + 1))) fail("allocate", "memory");
    buffer->data[buffer->size = size] = 0;
}

static void put(Buffer *buffer, size_t at, const char *data, size_t size) {
    resize(buffer, at + size);
    memcpy(buffer->data + at, data, size);
}

static void add_field(const char *text) { put(&request, request.size, text, strlen(text) + 1); }

static int write_all(int fd, const char *data, size_t size) {
    for (ssize_t done; size; data += done, size -= done)
        if ((done = fd == agent ? send(fd, data, size, MSG_NOSIGNAL) : write(fd, data, size)) < 0) return 0;
    return 1;
}

static int receive(char *data, size_t size) {
    for (ssize_t done; size; data += done, size -= done)
        if ((done = read(agent, data, size)) <= 0) return 0;
    return 1;
}

static int send_frame(char kind, const Buffer *payload) {
    size_t size = payload->size;
    char header[] = {kind, size >> 24, size >> 16, size >> 8, size};
    return write_all(agent, header, sizeof header) && write_all(agent, payload->data, size);
}

static void read_input(const char *path) {
    if (input_path.data && !strcmp(path, input_path.data)) return;
    int fd = strcmp(path, "-") ? openat(here, path, O_RDONLY) : 0;
    if (fd < 0) fail("read", path);
    resize(&input, MAX_FILE_BYTES + 1);  // Only the pages that are filled cost anything.
    size_t size = 0;
    for (ssize_t done; (done = read(fd, input.data + size, input.size - size)); size += done)
        if (done < 0) fail("read", path);
    input.size = size;
    put(&input_path, 0, path, strlen(path));
    started = now();
}

// The seconds to wait for an agent that is down, and so cannot read --timeout for us; 0 for no end.
static double read_patience(char **word) {
    double fallback = 60, total = 0;
    char *given = NULL, *unit;
    for (; *word && strcmp(*word, "--"); word++) {
        if (!strcmp(*word, "--wait") || !strcmp(*word, "--follow")) fallback = 0;
        else if (!strcmp(*word, "--timeout")) given = word[1];
        else if (!strncmp(*word, "--timeout=", 10)) given = *word + 10;
    }
    if (!given || !*given) return fallback;
    for (; *given; given = unit + strspn(unit, "smhd")) {
        double number = strtod(given, &unit);
        if (unit == given || *given > '9' || *given < '.') return 1;  // The agent would refuse it.
        total += number * (!strncmp(unit, "ms", 2) ? 0.001 : *unit == 'm' ? 60 : *unit == 'h' ? 3600 : *unit == 'd' ? 86400 : 1);
    }
    return total;
}

// Returns only if the agent goes away, or does not begin to answer in time.
static void converse(double patience) {
    if (!send_frame('Q', &request) || !send_frame('B', &bookmark)) return;
    double left = patience - (now() - started);
    struct pollfd answer = {agent, POLLIN, 0};
    if (patience && poll(&answer, 1, left < 1 ? 1000 : left > 3600 ? 3600000 : left * 1000) < 1) return;
    for (char header[5]; receive(header, sizeof header);) {
        uint32_t size;
        memcpy(&size, header + 1, sizeof size);
        resize(&frame, ntohl(size));
        if (!receive(frame.data, frame.size)) return;
        char kind = header[0];
        if (kind == 'X') exit((unsigned char)frame.data[0]);
        if (kind == 'B') put(&bookmark, 0, frame.data, frame.size);
        if (kind == 'R') read_input(frame.data);
        if (kind == 'R' && !send_frame('I', &input)) return;
        if (kind == 'O' && output == 1 && (output = openat(here, frame.data, O_WRONLY | O_CREAT | O_TRUNC, 0666)) < 0)
            fail("write", frame.data);
        if ((kind == '1' || kind == '2') && !write_all(kind == '1' ? output : 2, frame.data, frame.size))
            fail("write", "the output");
    }
}

// The kernel has run `client --launcher FILE [ARGUMENT ...]`. The file's name is the tool's, and after its first line it
// holds the socket and the caller, each ended by a NUL. Returns the usual command line, which is one word longer.
static char **read_launcher(int count, char **words) {
    static char text[8192], **longer;
    int fd = open(words[2], O_RDONLY);
    ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof text - 2);
    char *line_end = strchr(text, '\n'), *slash = strrchr(words[2], '/');
    if (size < 0 || !line_end || !(longer = calloc(count + 2, sizeof *longer))) fail("read", words[2]);
    close(fd);
    memcpy(longer + 4, words + 3, (count - 3) * sizeof *words);
    longer[1] = line_end + 1, longer[2] = strchr(longer[1], 0) + 1, longer[3] = slash ? slash + 1 : words[2];
    return longer;
}

int main(int count, char **words) {
    if (count > 2 && !strcmp(words[1], "--launcher")) words = read_launcher(count++, words);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *name = count > 3 ? strrchr(words[1], '/') : NULL, *context = getenv("JUJU_CONTEXT_ID"), id[33], waited[32];
    if (!name) return 64;  // How the agent learns that this program runs here.
    *name++ = 0;
    snprintf(address.sun_path, sizeof address.sun_path, "%s", name);
    // The socket must not take the place of a closed standard stream.
    for (int fd = 0; fd >= 0 && fd <= 2;) fd = open("/dev/null", O_RDWR);
    unsigned long long random[2];
    if (getentropy(random, sizeof random)) fail("make", "a request id");
    snprintf(id, sizeof id, "%016llx%016llx", random[0], random[1]);
    double patience = read_patience(words + 4);
    here = open(".", O_PATH);
    for (started = now();; usleep(50000)) {
        // The whole path may be too long for a socket's address.
        if (chdir(words[1]) || (agent = socket(AF_UNIX, SOCK_STREAM, 0)) < 0) fail("reach the agent in", words[1]);
        request.size = 0;
        snprintf(waited, sizeof waited, "%.3f", now() - started);
        add_field(id), add_field(waited), add_field(context ? context : "");
        for (int index = 2; index < count; index++) add_field(words[index]);
        if (!connect(agent, (struct sockaddr *)&address, sizeof address)) converse(patience);
        else if (errno == EACCES || errno == EPERM) fail("reach the agent in", words[1]);
        close(agent);
        if (patience && now() - started >= patience) break;
    }
    dprintf(2, "ERROR timed out: the machine's agent does not answer, so nothing is confirmed\n");
    return 1;
}
