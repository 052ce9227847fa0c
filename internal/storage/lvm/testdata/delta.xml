<superblock uuid="" time="1" transaction="2" data_block_size="128" nr_data_blocks="0">
  <diff left="1" right="2">
    <left_only begin="3" length="2"/>
  </diff>
</superblock>
