/* Counting on order between two QPs. There is none, even between the same two ports. */
#include "corpus.h"

/* Writes FIRST by one QP, and follows it with a request on another. The correction waits in between. */
static void write_and_follow(struct side *s, struct side *other, bool buggy, struct block *data,
                             struct request next)
{
    fill(data->bytes, data->length, FIRST);
    post(s, IBV_WR_RDMA_WRITE, WHOLE(data), TO(data));
    if (!buggy)
        await_send(s);
    OK(try_post_list(other, &next, 1, NULL));
    await_send(other);
    meet(s);
    if (buggy)
        await_send(s);
}

BUG(notice_on_another_qp)
{
    struct block *data = paired_block(s, message_size());

    connect_sides(s);
    struct side *control = connect_again(s);

    if (s->requester) {
        meet(s);
        write_and_follow(s, control, buggy, data, REQUEST(IBV_WR_SEND, .length = 8));
    } else {
        post_recv(control, 0, 0, 8);
        meet(s);
        await_receive(control);
        check_arrived(data, FIRST);
        meet(s);
    }
    close_side(control);
}

BUG(flag_on_another_qp)
{
    struct block *data = paired_block(s, message_size()), *flag = paired_block(s, 1);

    connect_sides(s);
    struct side *control = connect_again(s);

    if (s->requester) {
        fill(flag->bytes, flag->length, FIRST);
        write_and_follow(s, control, buggy, data, REQUEST(IBV_WR_RDMA_WRITE, WHOLE(flag), TO(flag)));
    } else {
        await_last_byte(flag, FIRST);
        check_arrived(data, FIRST);
        meet(s);
    }
    close_side(control);
}

BUG(read_back_on_another_qp)
{
    struct block *data = paired_block(s, message_size());

    connect_sides(s);
    struct side *reader = connect_again(s);

    if (s->requester) {
        struct block *copy = new_block(s, message_size());

        write_and_follow(s, reader, buggy, data, REQUEST(IBV_WR_RDMA_READ, WHOLE(copy), TO(data)));
        check_arrived(copy, FIRST);
    } else {
        meet(s);
    }
    close_side(reader);
}
