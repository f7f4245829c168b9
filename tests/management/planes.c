/* A libibumad that shows a host's port as an adapter with planes does: twice, under one GUID.
 * "smi0" takes only SMPs, and "hca0" takes only GMPs. The real library, at REAL, does the work. */

#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <infiniband/umad.h>
#include <string.h>

#ifndef REAL
#define REAL "libibumad.so.3"
#endif
#define SM_DISABLED (1 << 10)
#define CALL(name, ...) ((__typeof__(name) *)dlsym(dlopen(REAL, RTLD_NOW), #name))(__VA_ARGS__)

static int smi_descriptor = -1;

static int is_smi(const char *name)
{
    return !strcmp(name, "smi0");
}

int umad_get_cas_names(char names[][UMAD_CA_NAME_LEN], int room)
{
    if (room < 2)
        return -1;
    strcpy(names[0], "hca0");
    strcpy(names[1], "smi0");
    return 2;
}

int umad_get_port(const char *name, int number, umad_port_t *port)
{
    int result = CALL(umad_get_port, "hca0", number, port);
    if (result < 0)
        return result;
    strcpy(port->ca_name, name);
    if (!is_smi(name))
        port->capmask |= htobe32(SM_DISABLED);
    return result;
}

int umad_open_port(const char *name, int number)
{
    int descriptor = CALL(umad_open_port, "hca0", number);
    if (is_smi(name))
        smi_descriptor = descriptor;
    return descriptor;
}

int umad_get_issm_path(const char *name, int number, char path[], int room)
{
    return is_smi(name) ? CALL(umad_get_issm_path, "hca0", number, path, room) : -ENODEV;
}

int umad_register(int descriptor, int class, int version, uint8_t rmpp, long methods[16 / sizeof(long)])
{
    if (((class & 0x7f) == 1) != (descriptor == smi_descriptor))
        return -EPROTONOSUPPORT;
    return CALL(umad_register, descriptor, class, version, rmpp, methods);
}

int umad_init(void)
{
    return CALL(umad_init);
}
int umad_release_port(umad_port_t *port)
{
    return CALL(umad_release_port, port);
}
size_t umad_size(void)
{
    return CALL(umad_size);
}
int umad_poll(int descriptor, int timeout)
{
    return CALL(umad_poll, descriptor, timeout);
}

int umad_send(int descriptor, int agent, void *mad, int length, int timeout, int retries)
{
    return CALL(umad_send, descriptor, agent, mad, length, timeout, retries);
}

int umad_recv(int descriptor, void *mad, int *length, int timeout)
{
    return CALL(umad_recv, descriptor, mad, length, timeout);
}
