/*
 * router.c
 *		Finding the heap that a row belongs in, and checking the row as the executor would.
 */
#include "postgres.h"

#include "access/tupconvert.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "utils/rel.h"

#include "postgres/router.h"

static void
make_slots(Router *router, Heap *heap)
{
	/* Slots need not pin a copy. */
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(heap->table));

	heap->values = ExecInitExtraTupleSlot(router->estate, desc, &TTSOpsVirtual);
	heap->formed = ExecInitExtraTupleSlot(router->estate, desc, &TTSOpsHeapTuple);
}

/* PostgreSQL routes rows only for a statement, so this stands in for one, as in COPY. */
static void
begin_routing(Router *router)
{
	ModifyTableState *statement = makeNode(ModifyTableState);

	statement->ps.state = router->estate;
	statement->operation = CMD_INSERT;
	statement->mt_nrels = 1;
	statement->resultRelInfo = statement->rootResultRelInfo = router->root.result;
	router->statement = statement;
	router->routing = ExecSetupPartitionTupleRouting(router->estate, router->root.table);
}

Router *
router_begin(const Target *target, AclMode rights, Size heap_size)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Router *router = palloc0(sizeof(Router));
	TargetRights checked = target_check_rights(target, rights);
	HASHCTL layout = {.keysize = sizeof(Oid), .entrysize = heap_size, .hcxt = estate->es_query_cxt};
	Heap *root = &router->root;

	router->target = target;
	router->estate = estate;
	router->heap_size = heap_size;
	router->by_relid =
		hash_create("rivet heaps", 1, &layout, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	compat_init_range_table(estate, checked.entry, checked.permissions);
	estate->es_output_cid = GetCurrentCommandId(true);

	root->result = makeNode(ResultRelInfo);
	ExecInitResultRelation(estate, root->result, 1);
	root->table = root->result->ri_RelationDesc;
	root->attnums = target->attnums;
	make_slots(router, root);
	if (target->is_partitioned)
		begin_routing(router);
	else
		ExecOpenIndices(root->result, false);

	MemoryContextSwitchTo(caller);
	return router;
}

void
router_end(Router *router)
{
	EState *estate = router->estate;

	ExecResetTupleTable(estate->es_tupleTable, false);
	if (router->routing != NULL)
		ExecCleanupTupleRouting(router->statement, router->routing);
	ExecCloseResultRelations(estate);
	ExecCloseRangeTableRelations(estate);
	FreeExecutorState(estate);
	CommandCounterIncrement();
}

void
router_fill(Router *router, const Row *row)
{
	const AttrNumber *attnums = router->target->attnums;
	int ncolumns = router->target->schema->ncolumns;
	TupleTableSlot *slot = ExecClearTuple(router->root.values);
	Datum *values = slot->tts_values;
	bool *isnull = slot->tts_isnull;

	ResetPerTupleExprContext(router->estate);
	memset(isnull, true, slot->tts_tupleDescriptor->natts);
	for (int i = 0; i < ncolumns; i++)
	{
		values[attnums[i] - 1] = row->values[i];
		isnull[attnums[i] - 1] = row->isnull[i];
	}
	ExecStoreVirtualTuple(slot);
}

static void
map_columns(Router *router, Heap *heap)
{
	int ncolumns = router->target->schema->ncolumns;

	heap->attnums = palloc(sizeof(AttrNumber) * ncolumns);
	for (int i = 0; i < heap->map->maplen; i++)
	{
		int column = target_find_attribute(router->target, heap->map->attnums[i]);

		if (column >= 0)
			heap->attnums[column] = (AttrNumber) (i + 1);
	}
	make_slots(router, heap);
}

static void
open_heap(Router *router, Heap *heap, ResultRelInfo *result)
{
	MemoryContext caller = MemoryContextSwitchTo(router->estate->es_query_cxt);

	memset(heap, 0, router->heap_size);
	*heap = router->root;
	heap->result = result;
	heap->table = result->ri_RelationDesc;
	heap->relid = RelationGetRelid(heap->table);
	if (router->routing != NULL)
	{
		target_check_partition(router->target, heap->table);
		heap->map = compat_attribute_map(RelationGetDescr(router->root.table),
										 RelationGetDescr(heap->table));
	}
	if (heap->map != NULL)
		map_columns(router, heap);
	router->heaps = lappend(router->heaps, heap);
	MemoryContextSwitchTo(caller);
}

Heap *
router_find(Router *router)
{
	ResultRelInfo *result = router->root.result;
	bool is_open;

	if (router->routing != NULL)
		result = ExecFindPartition(router->statement, result, router->routing, router->root.values,
								   router->estate);
	if (router->last != NULL && router->last->result == result)
		return router->last;

	router->last =
		hash_search(router->by_relid, &result->ri_RelationDesc->rd_id, HASH_ENTER, &is_open);
	if (!is_open)
		open_heap(router, router->last, result);
	return router->last;
}

HeapTuple
router_form_tuple(Router *router, Heap *heap)
{
	TupleConstr *constraints = RelationGetDescr(heap->table)->constr;
	TupleTableSlot *slot = heap->values;

	slot->tts_tableOid = heap->relid;
	if (constraints != NULL && constraints->has_generated_stored)
		ExecComputeStoredGenerated(heap->result, router->estate, slot, CMD_INSERT);
	if (constraints != NULL)
		ExecConstraints(heap->result, slot, router->estate);

	/* Routing has seen to the bounds below the target. */
	if (router->root.table->rd_rel->relispartition)
		ExecPartitionCheck(heap->result, slot, router->estate, true);
	return heap_form_tuple(slot->tts_tupleDescriptor, slot->tts_values, slot->tts_isnull);
}
