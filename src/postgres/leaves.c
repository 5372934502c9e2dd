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

static bool
has_old_row(Oid relid, const Visibility *visibility, Snapshot snapshot)
{
	Relation heap = relation_open(relid, NoLock);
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
	char *next = unconstify(char *, saved);

	for (int i = 0; i < leaves->count; i++)
		leaves->items[i].change = LEAF_ADDED;

	for (; *next != '\0'; next++)
	{
		Leaf *leaf = unconstify(Leaf *, leaves_find(leaves, strtoul(next, &next, 10)));
		Oid filenode = strtoul(next + 1, &next, 10);
		uint32 definition = strtoul(next + 1, &next, 10);

		if (leaf == NULL)
			continue;
		leaf->change = leaf->filenode != filenode && leaf->definition != definition &&
							   !has_old_row(leaf->relid, visibility, snapshot)
						   ? LEAF_REWRITTEN
						   : LEAF_SAME;
	}
}
