/*
 * leaves.c
 *		The heaps that hold a table's rows, and whether their xmins still mean what they did.
 *
 * A heap gets a new file from VACUUM FULL and CLUSTER, which keep each row's xmin; from TRUNCATE,
 * after which all rows really are new; and from a rewriting ALTER TABLE, after which they only look
 * so.  The last alone changes the definition and leaves no old xmin.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "postgres/leaves.h"

static uint32
hash_definition(Relation heap)
{
	uint32 hash = hash_combine(heap->rd_rel->relpersistence, heap->rd_rel->reltoastrelid);

	/* ALTER COLUMN TYPE may keep the type and change only the values, but it updates this row. */
	for (int attnum = 1; attnum <= RelationGetNumberOfAttributes(heap); attnum++)
	{
		HeapTuple attribute = SearchSysCache2(ATTNUM, ObjectIdGetDatum(RelationGetRelid(heap)),
											  Int16GetDatum(attnum));

		hash = hash_combine(hash, murmurhash32(HeapTupleHeaderGetRawXmin(attribute->t_data)));
		ReleaseSysCache(attribute);
	}
	return hash;
}

static bool
add_leaf(Leaves *leaves, Oid relid)
{
	Relation heap = relation_open(relid, NoLock);
	bool is_heap =
		heap->rd_rel->relkind == RELKIND_RELATION && heap->rd_rel->relam == HEAP_TABLE_AM_OID;

	if (is_heap)
		leaves->items[leaves->count++] =
			(Leaf){relid, heap->rd_rel->relfilenode, hash_definition(heap), LEAF_SAME};
	relation_close(heap, NoLock);
	return is_heap;
}

Leaves *
leaves_of(Oid relid)
{
	Leaves *leaves = palloc0(sizeof(Leaves));
	List *tables;
	ListCell *cell;

	/* A distributed table looks like a heap here, but its xmins are those of other servers. */
	if (OidIsValid(get_extension_oid("citus", true)))
		return NULL;

	tables = find_all_inheritors(relid, AccessShareLock, NULL);
	list_sort(tables, list_oid_cmp);
	leaves->items = palloc(sizeof(Leaf) * list_length(tables));
	foreach(cell, tables)
	{
		if (get_rel_relkind(lfirst_oid(cell)) != RELKIND_PARTITIONED_TABLE &&
			!add_leaf(leaves, lfirst_oid(cell)))
			return NULL;
	}
	return leaves;
}

static int
compare_with_leaf(const void *key, const void *element)
{
	Oid relid = *(const Oid *) key;
	const Leaf *leaf = element;

	return relid < leaf->relid ? -1 : relid > leaf->relid;
}

const Leaf *
leaves_find(const Leaves *leaves, Oid relid)
{
	return bsearch(&relid, leaves->items, leaves->count, sizeof(Leaf), compare_with_leaf);
}

char *
leaves_save(const Leaves *leaves)
{
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < leaves->count; i++)
		appendStringInfo(&text, "%u:%u:%u ", leaves->items[i].relid, leaves->items[i].filenode,
						 leaves->items[i].definition);
	return text.data;
}

Leaves *
leaves_load(const char *saved)
{
	Leaves *leaves = palloc0(sizeof(Leaves));

	leaves->items = palloc(sizeof(Leaf) * (strlen(saved) / strlen("0:0:0 ")));
	for (char *next = unconstify(char *, saved); *next != '\0'; next++)
	{
		Leaf *leaf = &leaves->items[leaves->count++];

		leaf->relid = strtoul(next, &next, 10);
		leaf->filenode = strtoul(next + 1, &next, 10);
		leaf->definition = strtoul(next + 1, &next, 10);
	}
	return leaves;
}

Leaves *
leaves_among(const Leaves *leaves, const Leaves *others)
{
	Leaves *common = palloc0(sizeof(Leaves));

	common->items = palloc(sizeof(Leaf) * leaves->count);
	for (int i = 0; i < leaves->count; i++)
	{
		if (leaves_find(others, leaves->items[i].relid) != NULL)
			common->items[common->count++] = leaves->items[i];
	}
	return common;
}

bool
leaves_include(const Leaves *leaves, const Leaves *others)
{
	return leaves_among(leaves, others)->count == others->count;
}

bool
leaves_has_old_row(const Leaf *leaf, const Visibility *visibility, Snapshot snapshot)
{
	Relation heap = relation_open(leaf->relid, NoLock);
	TupleTableSlot *slot = table_slot_create(heap, NULL);
	TableScanDesc scan = table_beginscan(heap, snapshot, 0, NULL);
	bool found = false;
	bool isnull;

	while (!found && table_scan_getnextslot(scan, ForwardScanDirection, slot))
		found = !visibility_is_new(
			visibility,
			DatumGetTransactionId(slot_getsysattr(slot, MinTransactionIdAttributeNumber, &isnull)));
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	relation_close(heap, NoLock);
	return found;
}

void
leaves_compare(Leaves *leaves, const char *saved, const Visibility *visibility, Snapshot snapshot)
{
	Leaves *before = leaves_load(saved);

	for (int i = 0; i < leaves->count; i++)
	{
		Leaf *leaf = &leaves->items[i];
		const Leaf *old = leaves_find(before, leaf->relid);

		if (old == NULL)
			leaf->change = LEAF_ADDED;
		else if (leaf->filenode != old->filenode && leaf->definition != old->definition &&
				 !leaves_has_old_row(leaf, visibility, snapshot))
			leaf->change = LEAF_REWRITTEN;
		else
			leaf->change = LEAF_SAME;
	}
}
