/* The join of pods to GPUs, from the API server's JSON and the kubelet's checkpoint. */
#include "world.h"

#include "base/text.h"
#include "kubernetes/feed.h"
#include "kubernetes/quantity.h"

#define NOW HOUR
#define NVIDIA "nvidia.com/gpu"
#define UNKNOWN "allocation_unknown"

static const struct policy policy = {.stale_intervals = 1000};
static const struct kubernetes_options options;

struct site {
    struct core *core;
    struct kube_feed *feeds[KUBE_KINDS];
    Pb__Inventory *inventory;
};

static void pass_change(void *core, const struct kube_change *change)
{
    core_update_allocation(core, (struct alloc_update){.kubernetes = change});
}

static struct site *site_new(void)
{
    struct site *site = ARENA_NEW(arena, struct site);
    site->core = core_new(&policy, 1, NOW);
    pass_change(site->core, &(struct kube_change){.type = KUBE_START});
    for (enum kube_kind kind = 0; kind < KUBE_KINDS; kind++) {
        site->feeds[kind] = kube_feed_new(kind, &options, pass_change, site->core);
        pass_change(site->core, &(struct kube_change){KUBE_CURRENT, kind, .at = NOW});
    }
    site->inventory = PB_NEW(arena, inventory);
    site->inventory->node = "n1";
    PB_SET(site->inventory, incarnation, 1);
    PB_SET(site->inventory, interval_ms, 1000);
    site->inventory->checkpoint = PB_NEW(arena, kubelet_checkpoint);
    return site;
}

static void site_free(struct site *site)
{
    for (size_t kind = 0; kind < KUBE_KINDS; kind++)
        kube_feed_free(site->feeds[kind]);
    core_free(site->core);
}
DEFINE_AUTO(site)

static Pb__Device *add_gpu(struct site *site, Pb__Vendor vendor, unsigned bus, unsigned minor)
{
    Pb__Device *device = PB_NEW(arena, device);
    device->pci = arena_printf(arena, "0000:%02x:00.0", bus);
    device->model = "model";
    PB_SET(device, vendor, vendor);
    PB_SET(device, minor, minor);
    PB_ADD(arena, site->inventory, devices, device);
    return device;
}

/* GPU-0, GPU-1 and so on. Their minors run the other way. */
static struct site *with_nvidia(unsigned count)
{
    struct site *site = site_new();
    for (unsigned i = 0; i < count; i++)
        add_gpu(site, PB__VENDOR__VENDOR_NVIDIA, i + 1, count - 1 - i)->uuid =
            arena_printf(arena, "GPU-%u", i);
    return site;
}

static void add_slice(struct site *site, unsigned instance, char *profile)
{
    Pb__Device *device = add_gpu(site, PB__VENDOR__VENDOR_NVIDIA, 0x1a, 7);
    device->instance = arena_printf(arena, "gi%u-ci0", instance);
    device->uuid = arena_printf(arena, "MIG-%u", instance);
    device->profile = profile;
}

static void add_partitions(struct site *site)
{
    for (unsigned i = 0; i < 2; i++) {
        Pb__Device *device = add_gpu(site, PB__VENDOR__VENDOR_AMD, 2, 129 + i);
        device->instance = arena_printf(arena, "xcp%u", i);
        device->platform_device = i ? "amdgpu_xcp_7" : NULL;
    }
}

static void offer(struct site *site, char *name, const char *ids)
{
    Pb__CheckpointResource *resource = PB_NEW(arena, checkpoint_resource);
    struct strings list = strings_split(arena, ids, " ");
    resource->name = name;
    resource->device_ids = (char **)list.items;
    resource->n_device_ids = list.count;
    PB_ADD(arena, site->inventory->checkpoint, resources, resource);
}

static void give(struct site *site, char *pod, char *container, char *resource, const char *ids)
{
    Pb__CheckpointEntry *entry = PB_NEW(arena, checkpoint_entry);
    struct strings list = strings_split(arena, ids, " ");
    entry->pod_uid = pod;
    entry->container = container;
    entry->resource = resource;
    entry->device_ids = (char **)list.items;
    entry->n_device_ids = list.count;
    PB_ADD(arena, site->inventory->checkpoint, entries, entry);
}

/* The object's name is its UID too. In `fields`, a single quote stands for a double one. */
static void put(struct site *site, enum kube_kind kind, const char *name, const char *fields)
{
    char *line = arena_printf(arena,
                              "{'type':'ADDED','object':{'metadata':{'name':'%s','uid':'%s',"
                              "'namespace':'ns','resourceVersion':'1'},%s}}",
                              name, name, fields);
    for (char *quote = line; (quote = strchr(quote, '\''));)
        *quote = '"';
    struct error err;
    if (!kube_feed_take_event(site->feeds[kind], bytes_of(line), (struct kube_moment){.now = NOW},
                              &err))
        fail_msg("%s: %s", err.message, line);
}

static void put_node(struct site *site, const char *capacity, const char *allocatable)
{
    put(site, KUBE_NODE, "n1",
        arena_printf(arena,
                     "'status':{'capacity':{%s},'allocatable':{%s},"
                     "'conditions':[{'type':'Ready','status':'True'}]}",
                     capacity, text_or(allocatable, capacity)));
}

static void put_pod(struct site *site, const char *name, const char *resource, const char *count)
{
    put(site, KUBE_POD, name,
        arena_printf(
            arena,
            "'spec':{'nodeName':'n1','containers':[{'name':'app','resources':{'limits':{'%s':'%s'}}}]}",
            resource, count));
}

static void place(struct site *site, char *pod, char *resource, const char *ids)
{
    put_pod(site, pod, resource, arena_printf(arena, "%zu", strings_split(arena, ids, " ").count));
    give(site, pod, "app", resource, ids);
}

static void put_slice(struct site *site, const char *driver, int generation, const char *devices)
{
    put(site, KUBE_SLICE, arena_printf(arena, "%s-%d", driver, generation),
        arena_printf(
            arena,
            "'spec':{'driver':'%s','nodeName':'n1','pool':{'name':'n1','generation':%d},'devices':[%s]}",
            driver, generation, devices));
}

static void put_claim(struct site *site, const char *name, const char *driver, const char *result,
                      const char *pods)
{
    struct strings users = strings_split(arena, pods, " "), reserved = {0};
    for (size_t i = 0; i < users.count; i++)
        strings_add(arena, &reserved,
                    arena_printf(arena, "{'resource':'pods','name':'%s','uid':'%s'}",
                                 users.items[i], users.items[i]));
    put(site, KUBE_CLAIM, name,
        arena_printf(
            arena,
            "'status':{'allocation':{'devices':{'results':[{'driver':'%s','pool':'n1',%s}]}},'reservedFor':[%s]}",
            driver, result, strings_join(arena, reserved, ",")));
}

static const Pb__GpusReply *report_and_ask(struct site *site)
{
    Pb__Inventory *inventory = site->inventory;
    PB_SET(inventory, generation, inventory->generation + 1);
    struct fake_agent agent = {"n1", 1, inventory->generation, inventory->generation,
                               .n_gpus = inventory->n_devices};
    for (size_t i = 0; i < agent.n_gpus; i++)
        agent.gpus[i].has_load = true;
    deliver_report(site->core,
                   (struct publication){bytes_of(topic_name(arena, TOPIC_INVENTORY, "n1")),
                                        message_pack(arena, &inventory->base)},
                   NOW);
    deliver_report(site->core, fake_load(arena, &agent), NOW);
    return ask_core(arena, site->core, REQUEST(arena, GPUS, gpus), NOW)->gpus;
}

/* For each GPU its pods and their shares, or else its reason or state, and then its shares used. */
static const char *view(struct site *site)
{
    const Pb__GpusReply *reply = report_and_ask(site);
    struct strings rows = {0};
    for (size_t g = 0; g < reply->n_gpus; g++) {
        const Pb__Gpu *gpu = reply->gpus[g];
        struct strings words = {0};
        for (size_t i = 0; i < gpu->n_holders; i++) {
            const Pb__Holder *holder = gpu->holders[i];
            strings_add(arena, &words,
                        holder->has_shares
                            ? arena_printf(arena, "%s:%d", holder->pod, (int)holder->shares)
                            : holder->pod);
        }
        if (!words.count)
            strings_add(
                arena, &words,
                text_or(PB_WORD(arena, reason, gpu->reason), PB_WORD(arena, state, gpu->state)));
        if (gpu->shares && gpu->shares->has_used)
            strings_add(
                arena, &words,
                arena_printf(arena, "%d/%d", (int)gpu->shares->used, (int)gpu->shares->total));
        strings_add(arena, &rows, strings_join(arena, words, " "));
    }
    return strings_join(arena, rows, ", ");
}

TEST(an_entry_counts_only_while_its_pod_lives)
{
    AUTO(site) site = with_nvidia(3);
    put_node(site, "'" NVIDIA "':'3'", NULL);
    give(site, "gone", "app", NVIDIA, "GPU-0 GPU-1");
    place(site, "live", NVIDIA, "GPU-1");
    assert_string_equal(view(site), "free, live, free");
    put(site, KUBE_POD, "live", "'spec':{'nodeName':'n1'},'status':{'phase':'Failed'}");
    assert_string_equal(view(site), "free, free, free");
}

TEST(gpus_that_cannot_be_named_leave_the_rest_unknown)
{
    AUTO(site) site = with_nvidia(3);
    put_node(site, "'" NVIDIA "':'3'", NULL);
    place(site, "a", NVIDIA, "GPU-2");
    put_pod(site, "b", NVIDIA, "1");
    assert_string_equal(view(site), UNKNOWN ", " UNKNOWN ", a");
    give(site, "b", "app", NVIDIA, "GPU-of-another-node");
    assert_string_equal(view(site), UNKNOWN ", " UNKNOWN ", a");
}

TEST(an_init_containers_gpus_are_counted_once)
{
    AUTO(site) site = with_nvidia(4);
    put_node(site, "'" NVIDIA "':'4'", NULL);
    put(site, KUBE_POD, "a",
        "'spec':{'nodeName':'n1','initContainers':["
        "{'name':'side','restartPolicy':'Always','resources':{'limits':{'" NVIDIA "':'1'}}},"
        "{'name':'fetch','resources':{'limits':{'" NVIDIA "':'2'}}}],"
        "'containers':[{'name':'work','resources':{'limits':{'" NVIDIA "':'1'}}}]}");
    give(site, "a", "fetch", NVIDIA, "GPU-1 GPU-2");
    give(site, "a", "side", NVIDIA, "GPU-0");
    give(site, "a", "work", NVIDIA, "GPU-1");
    assert_string_equal(view(site), "a, a, a, free");
    assert_string_equal(report_and_ask(site)->gpus[1]->holders[0]->container, "work");
}

TEST(time_sliced_replicas_are_shares)
{
    AUTO(site) site = with_nvidia(3);
    put_node(site, "'" NVIDIA "':'1','" NVIDIA ".shared':'6'", NULL);
    offer(site, NVIDIA, "GPU-2");
    offer(site, NVIDIA ".shared", "GPU-0::0 GPU-0::1 GPU-0::2 GPU-1::0 GPU-1::1 GPU-1::2");
    place(site, "a", NVIDIA ".shared", "GPU-0::0 GPU-0::2");
    assert_string_equal(view(site), "a:2 2/3, free 0/3, free");
    place(site, "b", NVIDIA ".shared", "GPU-0::1 GPU-1::1");
    place(site, "c", NVIDIA, "GPU-2");
    assert_string_equal(view(site), "a:2 b:1 3/3, b:1 1/3, c");
}

TEST(mig_slices_under_the_mixed_strategy)
{
    AUTO(site) site = with_nvidia(1);
    add_slice(site, 1, "3g.40gb");
    add_slice(site, 2, "1g.10gb");
    add_slice(site, 3, "1g.10gb+me");
    put_node(site, "'" NVIDIA "':'1','nvidia.com/mig-1g.10gb':'1','nvidia.com/mig-3g.40gb':'1'",
             NULL);
    place(site, "a", "nvidia.com/mig-1g.10gb", "MIG-2");
    assert_string_equal(view(site), "free, free, a, unadvertised");
}

TEST(mig_slices_as_whole_gpus_and_gkes_names)
{
    AUTO(site) site = with_nvidia(2);
    add_slice(site, 1, "3g.40gb");
    add_slice(site, 12, "3g.40gb");
    put_node(site, "'" NVIDIA "':'4'", NULL);
    place(site, "a", NVIDIA, "nvidia0 nvidia7/gi12");
    assert_string_equal(view(site), "free, a, free, a");
}

TEST(amds_cards_and_partitions)
{
    AUTO(site) site = site_new();
    add_gpu(site, PB__VENDOR__VENDOR_AMD, 1, 128);
    add_partitions(site);
    put_node(site, "'amd.com/dpx_nps1':'2','amd.com/gpu':'1'", NULL);
    offer(site, "amd.com/dpx_nps1", "0000:02:00.0 amdgpu_xcp_7");
    offer(site, "amd.com/gpu", "0000:01:00.0");
    place(site, "a", "amd.com/dpx_nps1", "amdgpu_xcp_7");
    assert_string_equal(view(site), "free, free, a");
    place(site, "b", "amd.com/dpx_nps1", "0000:02:00.0");
    place(site, "c", "amd.com/gpu", "0000:01:00.0");
    assert_string_equal(view(site), "c, b, a");
}

TEST(intels_cards_and_their_replicas)
{
    AUTO(site) site = site_new();
    Pb__Device *first = add_gpu(site, PB__VENDOR__VENDOR_INTEL, 1, 128);
    PB_ADD(arena, first, files, "/dev/dri/card10");
    Pb__Device *second = add_gpu(site, PB__VENDOR__VENDOR_INTEL, 2, 129);
    PB_ADD(arena, second, files, "/dev/dri/card1");
    put_node(site, "'gpu.intel.com/i915':'4','gpu.intel.com/millicores':'2000'", NULL);
    offer(site, "gpu.intel.com/i915", "card1-0 card1-1 card10-0 card10-1");
    place(site, "a", "gpu.intel.com/i915", "card1-1");
    assert_string_equal(view(site), "free 0/2, a:1 1/2");
}

TEST(no_more_are_free_than_the_scheduler_counts)
{
    AUTO(site) site = with_nvidia(4);
    put_node(site, "'" NVIDIA "':'4'", "'" NVIDIA "':'3'");
    place(site, "a", NVIDIA, "GPU-3");
    assert_string_equal(view(site), "free, free, unadvertised, a");
    offer(site, NVIDIA, "GPU-1 GPU-2 GPU-3");
    assert_string_equal(view(site), "unadvertised, free, free, a");
    put_node(site, "'" NVIDIA "':'0'", NULL);
    assert_string_equal(view(site), "unadvertised, unadvertised, unadvertised, a");
}

#define DRA "gpu.nvidia.com"
#define DEVICE(name, uuid, more)                                                                   \
    "{'name':'" name "','attributes':{'uuid':{'string':'" uuid "'}}" more "}"
#define SHAREABLE                                                                                  \
    ",'allowMultipleAllocations':true,'capacity':{'cores':{'value':'100'},'memory':{'value':'80Gi'}}"
#define SHARE(consumed) "'device':'x','shareID':'s','consumedCapacity':{" consumed "}"

TEST(consumed_capacity_is_shares)
{
    AUTO(site) site = with_nvidia(1);
    put_node(site, "", NULL);
    put_slice(site, DRA, 1, DEVICE("x", "GPU-0", SHAREABLE));
    assert_string_equal(view(site), "free 0/80");
    put_claim(site, "c1", DRA, SHARE("'memory':'30Gi','cores':'10'"), "a");
    put_claim(site, "c2", DRA, SHARE("'memory':'512Mi','cores':'10'"), "b");
    assert_string_equal(view(site), "a:30 b:1 31/80");
    put_claim(site, "c3", DRA, SHARE("'memory':'1Gi','cores':'80'"), "c");
    assert_string_equal(view(site), "a:30 b:1 c:1 80/80");
}

TEST(claims_with_two_pods_with_none_and_for_an_admin)
{
    AUTO(site) site = with_nvidia(3);
    put_node(site, "", NULL);
    put_slice(site, DRA, 1,
              DEVICE("x", "GPU-0", "") "," DEVICE("y", "GPU-1", "") "," DEVICE("z", "GPU-2", ""));
    put_claim(site, "both", DRA, "'device':'x'", "a b");
    put_claim(site, "kept", DRA, "'device':'y'", "");
    put_claim(site, "admin", DRA, "'device':'z','adminAccess':true", "c");
    put_claim(site, "network", "dra.net", "'device':'z'", "d");
    assert_string_equal(view(site), "a:1 b:1 2/2, kept, free");
    put_claim(site, "lost", DRA, "'device':'w'", "e");
    assert_string_equal(view(site), "a:1 b:1 2/2, kept, " UNKNOWN);
}

TEST(a_sidecar_is_named_for_its_claim)
{
    AUTO(site) site = with_nvidia(1);
    put_node(site, "", NULL);
    put_slice(site, DRA, 1, DEVICE("x", "GPU-0", ""));
    put_claim(site, "c", DRA, "'device':'x'", "a");
    put(site, KUBE_POD, "a",
        "'spec':{'nodeName':'n1','resourceClaims':[{'name':'g','resourceClaimName':'c'}],"
        "'initContainers':[{'name':'side','resources':{'claims':[{'name':'g'}]}}],"
        "'containers':[{'name':'work'}]}");
    assert_string_equal(text_or(report_and_ask(site)->gpus[0]->holders[0]->container, ""), "side");
}

TEST(taints_and_a_newer_slice)
{
    AUTO(site) site = with_nvidia(3);
    put_node(site, "", NULL);
    put_slice(
        site, DRA, 1,
        DEVICE("x", "GPU-0", ",'taints':[{'key':'k','effect':'NoExecute'}]") "," DEVICE(
            "y", "GPU-1",
            ",'taints':[{'key':'k','effect':'None'}]") "," DEVICE("z", "GPU-2",
                                                                  ",'taints':[{'key':'k','effect':'NoSchedule'}]"));
    put_claim(site, "c", DRA, "'device':'z'", "a");
    assert_string_equal(view(site), "tainted, free, a");
    put_slice(site, DRA, 2, DEVICE("y", "GPU-0", "") "," DEVICE("z", "GPU-2", ""));
    assert_string_equal(view(site), "free, unadvertised, a");
}

TEST(dra_devices_are_joined_on_each_vendors_attributes)
{
    AUTO(site) site = site_new();
    add_gpu(site, PB__VENDOR__VENDOR_INTEL, 1, 128);
    add_partitions(site);
    add_slice(site, 1, "3g.40gb");
    put_node(site, "", NULL);
    put_slice(site, "gpu.intel.com", 1,
              "{'name':'x','basic':{'attributes':{'pciAddress':{'string':'0000:01:00.0'}}}}");
    put_slice(
        site, "gpu.amd.com", 1,
        "{'name':'x','attributes':{'parentPciAddr':{'string':'0000:02:00.0'},'gpu.amd.com/renderIndex':{'int':130}}}");
    put_slice(
        site, DRA, 1,
        "{'name':'x','attributes':{'parentUUID':{'string':'GPU-9'},'profile':{'string':'3g.40gb'},"
        "'resource.kubernetes.io/pciBusID':{'string':'00000000:1A:00.0'}}}");
    assert_string_equal(view(site), "free, unadvertised, free, free");
    put_claim(site, "c1", "gpu.intel.com", "'device':'x'", "a");
    put_claim(site, "c2", "gpu.amd.com", "'device':'x'", "b");
    put_claim(site, "c3", DRA, "'device':'x'", "c");
    assert_string_equal(view(site), "a, unadvertised, b, c");
}

TEST(what_a_user_may_write_spoils_no_answer)
{
    AUTO(site) site = with_nvidia(1);
    put_node(site, "'" NVIDIA "':'1'", NULL);
    char deep[2 * 3000 + 1] = "";
    memset(memset(deep, ']', sizeof(deep) - 1), '[', sizeof(deep) / 2);
    put(site, KUBE_CLAIM, "odd",
        arena_printf(arena, "'spec':{'\\u0000':'\\ud800\\\\u\xff\\'[','deep':%s}", deep));
    struct strings limits = {0};
    for (int i = 0; i < 100; i++)
        strings_add(arena, &limits, arena_printf(arena, "'nvidia.com/mig-%d':'1e400'", i));
    put(site, KUBE_POD, "greedy",
        arena_printf(arena, "'spec':{'nodeName':'n2','containers':[{'resources':{'limits':{%s}}}]}",
                     strings_join(arena, limits, ",")));
    assert_string_equal(view(site), "free");
}

#define MANY 200

static void note_change(void *context, const struct kube_change *change)
{
    int *count = context;
    *count += change->type == KUBE_PUT ? 1 : -1;
    kube_object_free(change->object);
}

TEST(each_listing_gives_only_what_has_changed)
{
    int in_core = 0;
    AUTO(kube_feed) feed = kube_feed_new(KUBE_NODE, &options, note_change, &in_core);
    uint64_t seed = 1;
    for (int round = 0; round < 100; round++) {
        struct strings items = {0};
        uint32_t percent = random_below(&seed, 101);
        for (int i = 0; i < MANY; i++)
            if (random_below(&seed, 100) < percent)
                strings_add(arena, &items,
                            arena_printf(arena, "{\"metadata\":{\"uid\":\"%d\",\"name\":\"n\"}}",
                                         i + round));
        const char *next,
            *page = arena_concat(arena, "{\"metadata\":{\"resourceVersion\":\"1\"},\"items\":[",
                                 strings_join(arena, items, ","), "]}");
        struct error err;
        kube_feed_begin_list(feed);
        assert_true(
            kube_feed_take_page(feed, bytes_of(page), (struct kube_moment){0}, arena, &next, &err));
        kube_feed_end_list(feed, NOW);
        assert_int_equal(in_core, items.count);
    }
}

TEST(quantities)
{
    static const struct {
        const char *text;
        double value;
    } good[] = {{"2", 2},      {"+1.5k", 1500}, {"500m", 0.5}, {"80Gi", 80.0 * GIB},
                {"1e3", 1000}, {"1E", 1e18},    {"0e999", 0},  {"100E", 1e19}};
    static const char *const bad[] = {"", "-1", "two", "1 ", "1K", "1e", "1.2.3", "1GiB", "Gi"};
    double value;
    for (size_t i = 0; i < ARRAY_LEN(good); i++)
        assert_true(quantity_parse(good[i].text, &value) && value == good[i].value);
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(quantity_parse(bad[i], &value));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(an_entry_counts_only_while_its_pod_lives),
        CASE(gpus_that_cannot_be_named_leave_the_rest_unknown),
        CASE(an_init_containers_gpus_are_counted_once),
        CASE(time_sliced_replicas_are_shares),
        CASE(mig_slices_under_the_mixed_strategy),
        CASE(mig_slices_as_whole_gpus_and_gkes_names),
        CASE(amds_cards_and_partitions),
        CASE(intels_cards_and_their_replicas),
        CASE(no_more_are_free_than_the_scheduler_counts),
        CASE(consumed_capacity_is_shares),
        CASE(claims_with_two_pods_with_none_and_for_an_admin),
        CASE(a_sidecar_is_named_for_its_claim),
        CASE(taints_and_a_newer_slice),
        CASE(dra_devices_are_joined_on_each_vendors_attributes),
        CASE(what_a_user_may_write_spoils_no_answer),
        CASE(each_listing_gives_only_what_has_changed),
        CASE(quantities),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
