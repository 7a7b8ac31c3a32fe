#include "proxy/net/doorway.h"

#include "proxy/net/names.h"

static int take(struct doors *doors, enum door door)
{
    int descriptor = doors->at[door];
    doors->at[door] = -1;
    return descriptor;
}

static result serve(struct doorway *doorway, struct task *task, struct doors *doors)
{
    struct server *server = doorway->server;
    struct listener **listeners = doorway->listeners;
    TRY(server_listen(server, take(doors, DOOR_PROXY), LISTENER_PROXY, task, &listeners[0]));
    TRY(server_listen(server, take(doors, DOOR_HTTP), LISTENER_TRANSPARENT_HTTP, task, &listeners[1]));
    TRY(server_listen(server, take(doors, DOOR_TLS), LISTENER_TRANSPARENT_TLS, task, &listeners[2]));
    TRY(names_open(server, task, &doorway->names));
    TRY(names_add(doorway->names, take(doors, DOOR_DNS_UDP), NAMES_UDP));
    TRY(names_add(doorway->names, take(doors, DOOR_DNS_TCP), NAMES_TCP));
    TRY(names_add(doorway->names, take(doors, DOOR_PACKETS), NAMES_PACKET_LOG));
    return names_add(doorway->names, take(doors, DOOR_GUEST_PACKETS), NAMES_PACKET_LOG);
}

result doorway_open(struct doorway *doorway, struct server *server, struct task *task, struct doors *doors)
{
    *doorway = (struct doorway){ server };
    result outcome = doors->at[DOOR_PROXY] < 0 ? OK : serve(doorway, task, doors);
    doors_close(doors);
    return outcome;
}

void doorway_close(struct doorway *doorway)
{
    for (size_t i = 0; i < COUNT_OF(doorway->listeners); i++)
        if (doorway->listeners[i])
            server_unlisten(doorway->server, doorway->listeners[i]);
    names_close(doorway->names);
    *doorway = (struct doorway){ 0 };
}
