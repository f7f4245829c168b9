#define LIBRARY
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "work.h"

static bool poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *wc)
{
    int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

    if (error == ENOENT)
        return false;
    OK(error);
    *wc = (struct ibv_wc){ .wr_id = cq->wr_id, .status = cq->status, .qp_num = ibv_wc_read_qp_num(cq) };
    if (wc->status == IBV_WC_SUCCESS) {
        wc->opcode = ibv_wc_read_opcode(cq);
        wc->byte_len = ibv_wc_read_byte_len(cq);
        wc->wc_flags = ibv_wc_read_wc_flags(cq);
        wc->src_qp = ibv_wc_read_src_qp(cq);
        wc->slid = ibv_wc_read_slid(cq);
        wc->sl = ibv_wc_read_sl(cq);
        wc->dlid_path_bits = ibv_wc_read_dlid_path_bits(cq);
    }
    if (wc->wc_flags & IBV_WC_WITH_IMM)
        wc->imm_data = ibv_wc_read_imm_data(cq);
    if (wc->wc_flags & IBV_WC_WITH_INV)
        wc->invalidated_rkey = ibv_wc_read_invalidated_rkey(cq);
    ibv_end_poll(cq);
    return true;
}

bool poll_one(struct side *s, struct ibv_cq *cq, struct ibv_wc *wc)
{
    int count;

    if (s->extended)
        return poll_extended((struct ibv_cq_ex *)cq, wc);
    count = ibv_poll_cq(cq, 1, wc);
    CHECK(count == 0 || count == 1);
    return count;
}

struct ibv_wc next_completion(struct side *s, struct ibv_cq *cq)
{
    struct ibv_wc wc;

    /* Never yields: programs do not, so the device has to. */
    for (double start = seconds(); !poll_one(s, cq, &wc);)
        check_deadline(start, "a completion");
    return wc;
}

void check_status(const struct ibv_wc *wc, enum ibv_wc_status status)
{
    if (wc->status != status)
        fail("request %llu completed with \"%s\", not \"%s\"", (unsigned long long)wc->wr_id,
             ibv_wc_status_str(wc->status), ibv_wc_status_str(status));
}

static struct ibv_wc expect(struct side *s, struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
    struct ibv_wc wc = next_completion(s, cq);

    check_status(&wc, status);
    EQUAL(wc.wr_id, id);
    EQUAL(wc.qp_num, s->local.qpn);
    return wc;
}

struct ibv_wc expect_send(struct side *s, uint64_t id, enum ibv_wc_status status)
{
    return expect(s, s->send_cq, id, status);
}

struct ibv_wc expect_recv(struct side *s, uint64_t id, enum ibv_wc_status status)
{
    struct ibv_wc wc = expect(s, s->recv_cq, id, status);

    if (status == IBV_WC_SUCCESS)
        count_payload(wc.byte_len - headroom(s));
    return wc;
}

struct ibv_wc expect_message(struct side *s, uint64_t id, size_t offset, uint32_t length, unsigned seed)
{
    struct ibv_wc wc = expect_recv(s, id, IBV_WC_SUCCESS);

    EQUAL(wc.opcode, IBV_WC_RECV);
    EQUAL(wc.byte_len, headroom(s) + length);
    check_pattern(s->buffer + offset + headroom(s), length, seed);
    return wc;
}

void expect_empty(struct side *s, struct ibv_cq *cq)
{
    struct ibv_wc wc;

    if (poll_one(s, cq, &wc))
        fail("request %llu completed unexpectedly, with \"%s\"", (unsigned long long)wc.wr_id,
             ibv_wc_status_str(wc.status));
}

bool readable_within(int fd, int milliseconds)
{
    struct pollfd watched = { .fd = fd, .events = POLLIN };

    return TEMP_FAILURE_RETRY(poll(&watched, 1, milliseconds)) == 1 && (watched.revents & POLLIN);
}

/* Sides in one process share a context, so events wait here until the side they concern asks. */
static pthread_mutex_t events_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_async_event events[1024];
static size_t event_count;

static void collect_events(struct ibv_context *context)
{
    while (readable_within(context->async_fd, 0)) {
        CHECK(event_count < COUNT(events));
        OK(ibv_get_async_event(context, &events[event_count]));
        ibv_ack_async_event(&events[event_count++]);
    }
}

bool take_event(struct side *s, enum ibv_event_type type, const void *object)
{
    bool found = false;

    pthread_mutex_lock(&events_lock);
    collect_events(s->context);
    for (size_t i = 0; i < event_count && !found; i++) {
        found = events[i].event_type == type && (!object || events[i].element.qp == object);
        if (found)
            events[i] = events[--event_count];
    }
    pthread_mutex_unlock(&events_lock);
    return found;
}

void expect_event(struct side *s, enum ibv_event_type type, const void *object)
{
    for (double start = seconds(); !take_event(s, type, object); readable_within(s->context->async_fd, 1))
        check_deadline(start, ibv_event_type_str(type));
}

void expect_no_events(struct side *s)
{
    pthread_mutex_lock(&events_lock);
    collect_events(s->context);
    if (event_count)
        fail("unexpected event: %s", ibv_event_type_str(events[0].event_type));
    pthread_mutex_unlock(&events_lock);
}
