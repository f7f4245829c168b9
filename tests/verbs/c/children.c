/* Programs may fork and exec, and the library keeps out of their way. */
#include "children.h"

void in_a_child(struct side *s, void (*body)(struct side *))
{
    pid_t child = fork();

    CHECK(child >= 0);
    if (!child) {
        body(s);
        exit(0);
    }
    expect_exit_success(child);
}

void open_the_device_afresh(struct side *parent)
{
    struct side *s = new_side(parent->host, parent->type);

    open_side(s);
    connect_locally(s, s);
    pass_locally(s, s, 100, 1);
    pass_locally(s, s, 100 * KiB, 2);
    close_side(s);
}

static void run_a_shell(struct side *s)
{
    (void)s;
    execl("/bin/sh", "sh", "-c", "test -d /sys/class/infiniband/hca0", NULL);
    fail("cannot exec");
}

void close_everything(struct side *s)
{
    (void)s;
    for (int fd = 3; fd < 1024; fd++)
        close(fd);
}

/* As an exit handler would. None of it may reach the parent's objects. */
static void misuse_inherited_objects(struct side *s)
{
    struct ibv_wc wc;

    CHECK(ibv_poll_cq(s->recv_cq, 1, &wc) <= 0);
    CHECK(try_post(s, IBV_WR_SEND, .length = 8));
    CHECK(try_modify(s, IBV_QPS_ERR, 0));
    ibv_destroy_qp(s->qp);
    ibv_destroy_cq(s->recv_cq);
    ibv_dereg_mr(s->mr);
    ibv_close_device(s->context);
}

PAIR(children_do_not_disturb_their_parent)
{
    static void (*const children[])(struct side *) = { open_the_device_afresh, run_a_shell, close_everything,
                                                       misuse_inherited_objects };

    connect_sides(s);
    for (unsigned i = 0; i < COUNT(children); i++) {
        note("child %u", i);
        /* A message waits in each CQ while the child runs. */
        post_recv(s, i, MiB, 100);
        fill(s->buffer, 100, i);
        perform(s, IBV_WR_SEND, .length = 100);
        meet(s);
        in_a_child(s, children[i]);
        expect_message(s, i, MiB, 100, i);
        meet(s);
        pass_message(s, 100 * KiB, i);
        meet(s);
    }
    OK(system("true"));
    pass_message(s, 100, 9);
    explained("fork");
}

/* As Python's subprocess does. The vfork child shares its parent's memory, but not its descriptors. */
static void spawn_by_vfork(void)
{
    const pid_t child = vfork();

    if (!child) {
        closefrom(3);
        _exit(0);
    }
    CHECK(child > 0);
    expect_exit_success(child);
}

static void vfork_and_then_open_the_device(struct side *s)
{
    spawn_by_vfork();
    open_the_device_afresh(s);
}

SOLO(vfork_before_and_after_fork)
{
    connect_locally(s, s);
    spawn_by_vfork();
    pass_locally(s, s, 100 * KiB, 1);
    in_a_child(s, vfork_and_then_open_the_device);
    pass_locally(s, s, 100 * KiB, 2);
    open_the_device_afresh(s);
}

/* Copy-on-write must leave the registered pages with the parent. */
PAIR(writes_reach_the_parent_and_not_the_child)
{
    int release[2] = { -1, -1 };
    pid_t child = 0;

    fill(s->buffer, MiB, s->requester);
    connect_sides(s);
    if (!s->requester) {
        OK(pipe(release));
        CHECK((child = fork()) >= 0);
        if (!child) {
            close(release[1]);
            EQUAL(read(release[0], s->buffer, 1), 0);
            check_pattern(s->buffer, MiB, 0);
            _exit(0);
        }
        /* This makes the parent's first page a copy. */
        s->buffer[0] = 0;
    }
    meet(s);
    if (s->requester)
        perform(s, IBV_WR_RDMA_WRITE, .length = MiB);
    meet(s);
    check_pattern(s->buffer, MiB, 1);
    if (!s->requester) {
        close(release[1]);
        expect_exit_success(child);
    }
}

PEER(parent_of_a_lingering_child)
{
    connect_sides(s);
    if (!fork()) {
        char byte;

        /* Until the test closes the link. */
        _exit(read(s->link, &byte, 1));
    }
    tell(s, 0);
    pause();
}

/* The child holds copies of all its parent's descriptors, but is not the parent. */
SOLO(dead_peer_with_a_living_child)
{
    struct side *peer = start_peer(s, far_host(0), "parent_of_a_lingering_child");

    give_up_quickly(peer);
    connect_sides(peer);
    hear(peer);
    kill_peer(peer);
    post(peer, IBV_WR_SEND, .length = 8);
    expect_send(peer, 0, IBV_WC_RETRY_EXC_ERR);
    explained("%s|QP %#x", peer->local.name, peer->remote.qpn);
    close_side(peer);
}
